//! An expression is refused with a position, or can be evaluated. One that matches is not called a contradiction.

#![no_main]

use stowline_model::time::Timestamp;
use stowline_query::{Expression, Instance, advice, contradiction};

struct Machine;

impl Instance for Machine {
    fn attribute(&self, name: &str) -> Option<Option<&str>> {
        match name {
            "ecs.os-type" => Some(Some("linux")),
            "ecs.os-family" => Some(Some("LINUX")),
            "ecs.cpu-architecture" => Some(Some("x86_64")),
            "ecs.instance-type" => Some(Some("t3.micro")),
            "rack" => Some(Some("4")),
            "ssd" => Some(None),
            _ => None,
        }
    }

    fn task_groups(&self) -> impl Iterator<Item = &str> {
        ["service:web"].into_iter()
    }

    fn agent_connected(&self) -> bool {
        true
    }

    fn ec2_instance_id(&self) -> &str {
        "i-1"
    }

    fn agent_version(&self) -> &str {
        "1.2.3"
    }

    fn running_tasks_count(&self) -> u32 {
        1
    }

    fn registered_at(&self) -> Timestamp {
        Timestamp(1_700_000_000_000)
    }
}

libfuzzer_sys::fuzz_target!(|source: &str| {
    match Expression::parse(source) {
        Err(error) => {
            assert!(source.get(error.span.clone()).is_some());
            assert_eq!(error.render(source).lines().count(), 2);
        }
        Ok(expression) => {
            assert!(advice(&expression).iter().all(|advice| source.get(advice.span.clone()).is_some()));
            let holds = expression.matches(&Machine);
            assert_eq!(holds, expression.clauses().iter().all(|(term, _)| term.matches(&Machine)));
            let clash = contradiction(Some("LINUX"), Some("x86_64"), &[&expression]);
            assert!(!holds || clash.is_none());
        }
    }
});
