//! A task and how its containers behave, in the format of `fixtures/container-ordering.json`.

use std::time::Duration;

use serde_json::{Value, json};
use stowline_lifecycle::Settings;
use stowline_model::id::TaskId;
use stowline_model::spec::TaskSpec;

pub(crate) const REPLACED: TaskId = TaskId::new(1, 1);

/// Times here are milliseconds.
#[derive(Debug, Clone)]
pub(crate) struct Script {
    pub(crate) spec: TaskSpec,
    pub(crate) settings: Settings,
    pub(crate) behaviours: Vec<Behaviour>,
    pub(crate) stop_at: Option<i64>,
    /// The time at which the task that this one replaces has stopped.
    pub(crate) handover_at: Option<i64>,
}

#[derive(Debug, Clone)]
pub(crate) struct Behaviour {
    pub(crate) pull_delay: i64,
    /// The call that fails: `pull`, `create`, `start`, `restart`, `hang` (the start) or `kill`.
    pub(crate) fail: Option<String>,
    pub(crate) runs: Vec<(i64, Option<i32>)>,
    /// The times after each start from which the container's probes pass or fail.
    pub(crate) health: Vec<(i64, bool)>,
    pub(crate) stop_delay: i64,
}

impl Behaviour {
    pub(crate) fn fails(&self, step: &str) -> bool {
        self.fail.as_deref() == Some(step)
    }
}

pub(crate) fn milliseconds(seconds: &Value) -> Option<i64> {
    seconds.as_f64().map(|seconds| (seconds * 1000.0).round() as i64)
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Script {
    /// The task goes through registration and planning, as it would on a server.
    pub(crate) fn parse(case: &Value) -> Result<Self, String> {
        let containers = list(&case["containers"]);
        let definitions: Vec<Value> = containers.iter().map(definition).collect();
        let request = json!({"family": "case", "containerDefinitions": definitions});
        let normalised = stowline_definition::normalise(serde_json::from_value(request).unwrap())
            .map_err(|faults| format!("{faults:?}"))?;
        let config = &case["config"];
        let mut settings = Settings {
            pull_upfront: config["pullUpfront"] == true,
            pull_failure_stops_task: config["imagePullBehavior"] == "always",
            ..Settings::default()
        };
        if let Some(seconds) = config["dependencyDeadline"].as_u64() {
            settings.dependency_deadline = Duration::from_secs(seconds);
        }
        let handover_at = milliseconds(&case["handoverAt"]);
        let mut spec = stowline_definition::plan(&normalised.definition, None, &[], &[]).unwrap().spec;
        spec.resolves_images = case["resolvesImages"] == true;
        spec.replaces.extend(handover_at.map(|_| REPLACED));
        Ok(Self {
            spec,
            handover_at,
            settings,
            behaviours: containers.iter().map(behaviour).collect(),
            stop_at: milliseconds(&case["stopTaskAt"]),
        })
    }
}

fn definition(container: &Value) -> Value {
    let mut definition = json!({"image": "busybox", "memory": 16});
    if container.get("health").is_some() {
        definition["healthCheck"] = json!({"command": ["CMD", "check"], "interval": 5, "retries": 2});
    }
    if container["earlyProbes"] != false {
        definition["dockerLabels"] = json!({"stowline.early-probes": "true"});
    }
    let sources = list(&container["volumesFrom"]).iter().map(|name| json!({"sourceContainer": name}));
    definition["volumesFrom"] = sources.collect();
    for key in [
        "name",
        "essential",
        "dependsOn",
        "links",
        "startTimeout",
        "stopTimeout",
        "restartPolicy",
        "healthCheck",
        "logConfiguration",
        "firelensConfiguration",
    ] {
        if let Some(value) = container.get(key) {
            definition[key] = value.clone();
        }
    }
    definition
}

fn behaviour(container: &Value) -> Behaviour {
    let run = |run: &Value| {
        (milliseconds(&run["runTime"]).unwrap(), run["exitCode"].as_i64().map(|code| code as i32))
    };
    let health = |entry: &Value| (milliseconds(&entry["at"]).unwrap(), entry["status"] == "HEALTHY");
    Behaviour {
        pull_delay: milliseconds(&container["pullDelay"]).unwrap_or(1000),
        fail: container["fail"].as_str().map(str::to_owned),
        runs: list(&container["runs"]).iter().map(run).collect(),
        health: list(&container["health"]).iter().map(health).collect(),
        stop_delay: milliseconds(&container["stopDelay"]).unwrap_or(1000),
    }
}
