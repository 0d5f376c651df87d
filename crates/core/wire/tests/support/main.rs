//! Every member and value of every served request is either honoured or has a ruling.
//!
//! The text files beside this one list what is honoured: each line has a structure and its members, or an
//! enumeration and its values. The values in a task definition count as honoured once `stowline_definition::FIELDS`
//! has a row for each that is not.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stowline_wire::support::{SERVICES, Service};
use stowline_wire::{ECS_PREFIX, LOGS_PREFIX, SSM_PREFIX, Shape};

/// Inside these, the tests of `stowline_definition::FIELDS` account for the members.
const DEFINITION_SHAPES: [&str; 3] =
    ["RegisterTaskDefinitionRequest", "EnvironmentFile", "ResourceRequirement"];

type Names<'a> = BTreeSet<(&'a str, &'a str)>;

/// Collects what needs a decision. The inside of a member that has a ruling does not.
fn reach(service: &Service, shape: &Shape, in_definition: bool, names: &mut Names) {
    match *shape {
        Shape::Scalar => {}
        Shape::List(item) | Shape::Map(item) => reach(service, item, in_definition, names),
        Shape::Enumeration(name, values) => names.extend(values.iter().map(|&value| (name, value))),
        Shape::Structure(name, members) => {
            let in_definition = in_definition || DEFINITION_SHAPES.contains(&name);
            for &(member, shape) in members {
                names.extend((!in_definition).then_some((name, member)));
                if service.ruling(name, member).is_none() {
                    reach(service, shape, in_definition, names);
                }
            }
        }
    }
}

fn honoured_list(service: &Service) -> String {
    let name = stowline_wire::service(service.prefix).0;
    std::fs::read_to_string(format!("{}/tests/support/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_member_and_value_of_a_served_request_is_classified_once() {
    let mut faults = Vec::new();
    for service in SERVICES {
        let (mut reached, list) = (Names::new(), honoured_list(service));
        service.requests.iter().for_each(|(_, shape)| reach(service, shape, false, &mut reached));
        let honoured = list.lines().map(|line| line.split_once(": ").unwrap());
        let ruled = service.rulings.iter().map(|ruling| (ruling.shapes, ruling.names));
        for (shapes, names) in honoured.chain(ruled) {
            for (shape, name) in shapes.split(' ').flat_map(|it| names.split(' ').map(move |name| (it, name)))
            {
                if !reached.remove(&(shape, name)) {
                    faults.push(format!(
                        "{}: {shape} {name} is listed twice, or is in no request",
                        service.prefix
                    ));
                }
            }
        }
        faults
            .extend(reached.iter().map(|(shape, name)| format!("{}: {shape} {name} is new", service.prefix)));
    }
    assert!(
        faults.is_empty(),
        "honour each and list it in tests/support, or give it a row in src/support/rulings.rs:\n{}",
        faults.join("\n")
    );
}

fn paths(prefix: &str, operation: &str, request: Value) -> Vec<String> {
    let found = Service::find(prefix).unwrap().inspect(operation, &request);
    found.into_iter().map(|it| format!("{}{}", if it.is_refused { "!" } else { "" }, it.path)).collect()
}

#[test]
fn rulings_and_unknown_members_are_found_at_any_depth() {
    let request = json!({
        "serviceName": "web", "platformVersion": "LATEST", "new\n": 1,
        "deploymentConfiguration": {"strategy": "CANARY", "alarms": {"enable": true}},
        "placementStrategy": [{"type": "random", "seed": 1}, {"type": "random", "seed": 2}],
    });
    let expected = [
        "deploymentConfiguration.alarms",
        "!deploymentConfiguration.strategy=CANARY",
        "new\\n",
        "placementStrategy.seed",
    ];
    assert_eq!(paths(ECS_PREFIX, "CreateService", request), expected);
    let labelled = json!({"containerDefinitions": [{"dockerLabels": {"any": "key"}, "future": true}]});
    assert_eq!(paths(ECS_PREFIX, "RegisterTaskDefinition", labelled), ["containerDefinitions.future"]);
    let listed = json!({"deploymentController": ["EXTERNAL"]});
    assert_eq!(paths(ECS_PREFIX, "UpdateService", listed), ["!deploymentController"]);
    assert_eq!(paths(LOGS_PREFIX, "FilterLogEvents", json!({"unmask": true, "future": false})), ["future"]);
}

#[test]
fn a_member_that_asks_for_nothing_is_passed_over() {
    let request = json!({
        "loadBalancers": [], "volumeConfigurations": [], "serviceConnectConfiguration": {"enabled": false}, "future": null,
        "deploymentConfiguration": {"bakeTimeInMinutes": 0, "alarms": {"enable": false}, "strategy": "ROLLING"},
    });
    assert_eq!(paths(ECS_PREFIX, "UpdateService", request), [""; 0]);
    assert_eq!(paths(SSM_PREFIX, "PutParameter", json!({"Policies": "[{}]", "DataType": "text"})), [""; 0]);
}
