//! The crate's behaviour through its public interface. One binary keeps linking short.

mod container_lists;
mod defaults;
mod environment;
mod findings;
mod firelens;
mod forms;
mod placeholders;
mod planning;
mod refusals;
mod robustness;
mod rules;
mod templates;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stowline_definition::file::Checked;
use stowline_definition::{Invalid, Normalised, normalise};
use stowline_wire::ecs::TaskDefinition;

const SHOP_JSON: &str = include_str!("../samples/shop.json");
const SHOP_YAML: &str = include_str!("../samples/shop.yaml");

fn named(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Returns the request that a file's only definition stands for.
#[track_caller]
fn request_of(checked: &Checked) -> Value {
    assert!(!checked.has_errors() && checked.definitions.len() == 1, "{}", checked.render(false));
    json!(checked.definitions[0].request())
}

fn wire<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the test's JSON fits the wire type")
}

/// Returns `base` with its members replaced by those of `changes`.
fn with(mut base: Value, changes: Value) -> Value {
    for (key, value) in changes.as_object().expect("changes are an object") {
        base[key] = value.clone();
    }
    base
}

/// Returns a valid request whose containers, named a, b, c and so on, have the given changes.
fn task(containers: impl IntoIterator<Item = Value>) -> Value {
    let container = |(name, changes)| with(json!({"name": name, "image": "busybox", "memory": 64}), changes);
    json!({"family": "demo", "containerDefinitions": Vec::from_iter(('a'..='z').zip(containers).map(container))})
}

/// Returns a request with one container, and changes at both levels.
fn single(task_changes: Value, container_changes: Value) -> Value {
    with(task([container_changes]), task_changes)
}

fn register(request: Value) -> Result<Normalised, Vec<Invalid>> {
    normalise(wire(request))
}

#[track_caller]
fn registered(request: Value) -> TaskDefinition {
    register(request).expect("the request registers").definition
}

fn windows() -> Value {
    json!({"runtimePlatform": {"operatingSystemFamily": "WINDOWS_SERVER_2022_CORE"}})
}

fn member_of(expressions: &[&str]) -> Value {
    expressions.iter().map(|expression| json!({"type": "memberOf", "expression": expression})).collect()
}
