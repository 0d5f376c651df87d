//! The query language, through its public API.

#![allow(clippy::unwrap_used)]

mod advice;
mod cases;
mod contradictions;
mod errors;
mod meaning;
mod soundness;

use stowline_model::attribute::Attributes;
use stowline_model::time::Timestamp;
use stowline_query::{Expression, Instance};

#[derive(Debug, Clone, Default)]
struct Machine {
    attributes: Attributes,
    groups: Vec<String>,
    connected: bool,
    name: String,
    version: String,
    tasks: u32,
    registered_at: Timestamp,
}

impl Instance for Machine {
    fn attribute(&self, name: &str) -> Option<Option<&str>> {
        self.attributes.get(name).map(Option::as_deref)
    }

    fn task_groups(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().map(String::as_str)
    }

    fn agent_connected(&self) -> bool {
        self.connected
    }

    fn ec2_instance_id(&self) -> &str {
        &self.name
    }

    fn agent_version(&self) -> &str {
        &self.version
    }

    fn running_tasks_count(&self) -> u32 {
        self.tasks
    }

    fn registered_at(&self) -> Timestamp {
        self.registered_at
    }
}

fn parse(source: &str) -> Expression {
    Expression::parse(source).unwrap_or_else(|error| panic!("{}", error.render(source)))
}
