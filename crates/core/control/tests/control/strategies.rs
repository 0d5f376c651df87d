//! Strategies, over providers whose nodes joined by themselves.

use stowline_model::capacity::{GroupSpec, ProviderShare};
use stowline_model::record::LaunchedTask;
use stowline_model::service::{DeploymentState, Template};
use stowline_placement::Request;

use crate::cloud_harness::{CloudHarness, group, share};
use crate::events::no_room;
use crate::service_harness::{settings, template};
use crate::world::{CLUSTER, greeting};

/// Makes the providers `a` and `b`, each with a node of the same name, and the node `c`, which belongs to neither.
fn providers() -> CloudHarness {
    let mut cloud = CloudHarness::empty();
    cloud.join("c");
    for name in ["a", "b"] {
        cloud.provide(name, None);
        let mut greeting = greeting(name);
        greeting.facts.capacity_provider = Some(name.into());
        let node = cloud.greet(greeting).unwrap();
        cloud.nodes.insert(name.into(), node);
    }
    cloud
}

fn using(strategy: &[ProviderShare], revision: u32, memory: u32) -> Template {
    Template { strategy: strategy.to_vec(), ..template(revision, memory) }
}

#[test]
fn the_base_comes_first_and_the_rest_goes_by_weight() {
    for ([a, b], count, expected) in [
        ([(0, 1), (0, 4)], 10, (2, 8)),
        ([(2, 1), (0, 3)], 10, (4, 6)),
        ([(0, 5), (3, 0)], 2, (0, 2)),
        ([(0, 5), (3, 0)], 9, (6, 3)),
        ([(0, 0), (0, 1)], 4, (0, 4)),
    ] {
        let mut cloud = providers();
        let launched = cloud.request(&using(&[share("a", a.0, a.1), share("b", b.0, b.1)], 1, 1), count);
        let on = |name: &str| {
            let there = |LaunchedTask { task, .. }: &&LaunchedTask| {
                task.instance == cloud.nodes[name].id && task.capacity_provider.as_deref() == Some(name)
            };
            launched.tasks.iter().filter(there).count()
        };
        assert_eq!((on("a"), on("b")), expected);
    }
}

#[test]
fn a_service_keeps_its_split_as_it_grows_shrinks_and_deploys() {
    let strategy = [share("a", 1, 1), share("b", 0, 2)];
    let mut cloud = providers();
    cloud.serve("web", 0, using(&strategy, 1, 1));
    for (desired, layout) in
        [(1, "a"), (4, "a a b b"), (10, "a a a a b b b b b b"), (4, "a a b b"), (1, "a"), (4, "a a b b")]
    {
        cloud.change("web", None, |settings| settings.desired = desired);
        cloud.converge();
        assert_eq!(cloud.layout("web"), layout);
    }
    cloud.change("web", Some(using(&strategy, 2, 1)), |current| *current = settings(4, 75, 100));
    cloud.converge();
    assert_eq!(
        (cloud.primary("web"), cloud.layout("web")),
        ((2, DeploymentState::Completed), "a a b b".into())
    );
}

#[test]
fn a_full_provider_neither_spills_over_nor_holds_up_the_others() {
    let mut cloud = providers();
    cloud.start(&using(&[share("a", 0, 1)], 1, 4096), 1);
    cloud.serve_with("web", settings(4, 100, 100), using(&[share("a", 0, 1), share("b", 0, 1)], 1, 1));
    cloud.converge();
    assert_eq!((cloud.layout("web"), cloud.count_events(no_room("RESOURCE:MEMORY", ""))), ("b b".into(), 1));
}

#[test]
fn a_refusal_and_an_explanation_name_the_provider() {
    let mut cloud = providers();
    cloud.provide("bare", None);
    let task = using(&[share("bare", 0, 1)], 1, 1);
    let failures = cloud.request(&task, 1).failures;
    assert!(failures[0].detail.contains("does not scale: there is no node group bare"), "{failures:?}");
    assert!(failures[1].detail.contains("is not in capacity provider bare"), "{failures:?}");

    let (request, now) = (Request::new(task.spec.demand(), "group", &task.rules).unwrap(), cloud.now);
    let explanation = cloud.control.explain(CLUSTER, &[share("a", 0, 1)], &request, 5000, now).unwrap();
    assert_eq!(
        (explanation.funnel[0].rule.as_str(), explanation.funnel[0].removed),
        ("capacity provider a", 2)
    );
    assert!(explanation.to_string().contains("a gets 5000, and has room for 4096 now"), "{explanation}");
}

#[test]
fn when_no_provider_suits_a_task_each_says_why() {
    let mut cloud = CloudHarness::managed(["a", "b", "c"].map(group), Default::default());
    let task = using(&["a", "b", "c"].map(|name| share(name, 0, 1)), 1, 5000);
    let (request, now) = (Request::new(task.spec.demand(), "group", &task.rules).unwrap(), cloud.now);
    for count in [1, 2, 10] {
        let failures =
            Vec::from_iter(cloud.request(&task, count).failures.into_iter().map(|failure| failure.detail));
        let explanation = cloud.control.explain(CLUSTER, &task.strategy, &request, count, now).unwrap();
        for told in [failures.join(" "), explanation.to_string()] {
            for name in ["a", "b", "c"] {
                assert_eq!(told.matches(&format!("node group {name} would not help")).count(), 1, "{told}");
            }
        }
        assert!(explanation.to_string().starts_with("The task cannot be placed"), "{explanation}");
    }
}

#[test]
fn an_explanation_says_that_a_task_would_wait_unless_its_group_is_at_its_maximum() {
    let mut cloud = CloudHarness::managed([GroupSpec { maximum: 1, ..group("rack") }], Default::default());
    let task = using(&[share("rack", 0, 1)], 1, 2048);
    let request = Request::new(task.spec.demand(), "group", &task.rules).unwrap();
    let explain = |cloud: &mut CloudHarness, count| {
        let now = cloud.now;
        cloud.control.explain(CLUSTER, &task.strategy, &request, count, now).unwrap().to_string()
    };
    assert!(
        explain(&mut cloud, 1).starts_with("The task would wait in PROVISIONING while a node group grows.")
    );
    assert!(explain(&mut cloud, 2).starts_with("0 of 2 copies can be placed now, and 2 would wait"));

    cloud.start(&task, 2);
    cloud.run_on();
    let full = explain(&mut cloud, 1);
    assert!(
        full.starts_with("The task cannot be placed.") && full.contains("at its maximum of 1 node"),
        "{full}"
    );
}
