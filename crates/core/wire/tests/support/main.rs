//! Every member and value of every served request is either honoured or has a ruling.
//!
//! The text files beside this one list what is honoured: each line has a structure and its members, or an
//! enumeration and its values. The values in a task definition count as honoured once `stowline_definition::FIELDS`
//! has a row for each that is not.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stowline_wire::{APIS, Api, Shape, ecs, logs, ssm};

/// Inside these shapes, the tests of `stowline_definition::FIELDS` account for the members.
const DEFINITION_SHAPES: [&str; 3] =
    ["RegisterTaskDefinitionRequest", "EnvironmentFile", "ResourceRequirement"];

type Names<'a> = BTreeSet<(&'a str, &'a str)>;

/// Collects what needs a decision. The inside of a member that has a ruling does not.
fn reach(api: &Api, shape: &Shape, in_definition: bool, names: &mut Names) {
    match *shape {
        Shape::Scalar => {}
        Shape::List(item) | Shape::Map(item) => reach(api, item, in_definition, names),
        Shape::Enumeration(name, values) => names.extend(values.iter().map(|&value| (name, value))),
        Shape::Structure(name, members) => {
            let in_definition = in_definition || DEFINITION_SHAPES.contains(&name);
            for &(member, shape) in members {
                names.extend((!in_definition).then_some((name, member)));
                if api.ruling(name, member).is_none() {
                    reach(api, shape, in_definition, names);
                }
            }
        }
    }
}

/// An API whose requests have no members needs no list.
fn honoured_list(api: &Api) -> String {
    std::fs::read_to_string(format!("{}/tests/support/{}.txt", env!("CARGO_MANIFEST_DIR"), api.name))
        .unwrap_or_default()
}

#[test]
fn every_member_and_value_of_a_served_request_is_classified_once() {
    let mut faults = Vec::new();
    for api in APIS {
        let (mut reached, list) = (Names::new(), honoured_list(api));
        api.requests.iter().for_each(|(_, shape)| reach(api, shape, false, &mut reached));
        let honoured = list.lines().map(|line| line.split_once(": ").unwrap());
        let ruled = api.rulings().iter().map(|ruling| (ruling.shapes, ruling.names));
        for (shapes, names) in honoured.chain(ruled) {
            for (shape, name) in
                shapes.split(' ').flat_map(|shape| names.split(' ').map(move |name| (shape, name)))
            {
                if !reached.remove(&(shape, name)) {
                    faults.push(format!("{}: {shape} {name} is listed twice, or is in no request", api.name));
                }
            }
        }
        faults.extend(reached.iter().map(|(shape, name)| format!("{}: {shape} {name} is new", api.name)));
    }
    assert!(
        faults.is_empty(),
        "honour each and list it in tests/support, or give it a row in src/support/rulings.rs:\n{}",
        faults.join("\n")
    );
}

fn paths(api: &Api, operation: &str, request: Value) -> Vec<String> {
    let found = api.inspect(operation, &request);
    found
        .into_iter()
        .map(|finding| format!("{}{}", if finding.is_refused { "!" } else { "" }, finding.path))
        .collect()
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
    assert_eq!(paths(&ecs::API, "CreateService", request), expected);
    let labelled = json!({"containerDefinitions": [{"dockerLabels": {"any": "key"}, "future": true}]});
    assert_eq!(paths(&ecs::API, "RegisterTaskDefinition", labelled), ["containerDefinitions.future"]);
    let listed = json!({"deploymentController": ["EXTERNAL"]});
    assert_eq!(paths(&ecs::API, "UpdateService", listed), ["!deploymentController"]);
    assert_eq!(paths(&logs::API, "FilterLogEvents", json!({"unmask": true, "future": false})), ["future"]);
}

#[test]
fn a_member_that_asks_for_nothing_is_skipped() {
    let request = json!({
        "loadBalancers": [], "volumeConfigurations": [], "serviceConnectConfiguration": {"enabled": false}, "future": null,
        "deploymentConfiguration": {"bakeTimeInMinutes": 0, "alarms": {"enable": false}, "strategy": "ROLLING"},
    });
    assert_eq!(paths(&ecs::API, "UpdateService", request), [""; 0]);
    assert_eq!(paths(&ssm::API, "PutParameter", json!({"Policies": "[{}]", "DataType": "text"})), [""; 0]);
}
