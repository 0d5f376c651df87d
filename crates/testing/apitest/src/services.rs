//! The client's calls and waits for ECS services.

use serde_json::{Value, json};
use stowline_testkit::wait_for_some;

use crate::{Api, merged, pluck, text};

/// Shows what a service was like when a test gave up on it.
struct LastSeen(Value);

impl Drop for LastSeen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:#}\n{:#}", self.0["deployments"], self.0["events"]);
        }
    }
}

impl Api {
    pub fn service(&self, name: &str) -> Value {
        self.call("DescribeServices", json!({"services": [name], "include": ["TAGS"]}))["services"][0].take()
    }

    pub fn service_when(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = LastSeen(Value::Null);
        wait_for_some("a service's state", || {
            last.0 = self.service(name);
            holds(&last.0).then(|| last.0.take())
        })
    }

    pub fn steady(&self, name: &str) -> Value {
        self.service_when(name, |service| {
            pluck(&service["deployments"], "rolloutState") == json!(["COMPLETED"])
                && service["runningCount"] == service["desiredCount"]
                && service["events"][0]["message"] == format!("(service {name}) has reached a steady state.")
        })
    }

    /// As `steady`, whatever was said last. Gives its tasks.
    pub fn deployed(&self, name: &str) -> Vec<Value> {
        self.service_when(name, |service| {
            pluck(&service["deployments"], "rolloutState") == json!(["COMPLETED"])
                && service["runningCount"] == service["desiredCount"]
                && service["pendingCount"] == 0
        });
        self.tasks_of(name)
    }

    pub fn wait_to_say(&self, name: &str, words: &str) -> Value {
        self.service_when(name, |service| said(service, words))
    }

    pub fn create(&self, name: &str, definition: &str, more: Value) -> Value {
        self.call("CreateService", merged(json!({"serviceName": name, "taskDefinition": definition}), more))["service"].take()
    }

    pub fn update(&self, name: &str, change: Value) -> Value {
        self.call("UpdateService", merged(json!({"service": name}), change))["service"].take()
    }

    pub fn force(&self, name: &str) {
        self.update(name, json!({"forceNewDeployment": true}));
    }

    pub fn set_state(&self, instance: &str, status: &str) {
        self.call(
            "UpdateContainerInstancesState",
            json!({"containerInstances": [instance], "status": status}),
        );
    }

    pub fn tasks_of(&self, name: &str) -> Vec<Value> {
        self.tasks_in(name, "RUNNING")
    }

    pub fn tasks_in(&self, name: &str, desired_status: &str) -> Vec<Value> {
        let request = json!({"serviceName": name, "desiredStatus": desired_status});
        let arns = self.call("ListTasks", request)["taskArns"].take();
        arns.as_array().unwrap().iter().map(|arn| self.task(text(arn))).collect()
    }

    pub fn rollouts(&self, name: &str) -> Value {
        self.all("ListServiceDeployments", json!({"service": name}), "serviceDeployments")
    }
}

pub fn said(service: &Value, words: &str) -> bool {
    service["events"].as_array().unwrap().iter().any(|event| text(&event["message"]).contains(words))
}
