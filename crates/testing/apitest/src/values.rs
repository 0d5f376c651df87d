//! Builds and reads the JSON of requests and replies.

use serde_json::{Value, json};

/// A container that runs a command of the built-in image.
pub fn toolbox(name: &str, command: &[&str], more: Value) -> Value {
    merged(json!({"name": name, "image": "stowline://toolbox", "memory": 64, "command": command}), more)
}

/// A container that runs a shell script.
pub fn shell(name: &str, image: &str, script: &str, more: Value) -> Value {
    merged(json!({"name": name, "image": image, "memory": 64, "command": ["sh", "-c", script]}), more)
}

pub fn after(container: &str, condition: &str) -> Value {
    json!({"dependsOn": [{"containerName": container, "condition": condition}]})
}

pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One member of each item of a list.
pub fn pluck(list: &Value, member: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[member].clone()).collect()
}
