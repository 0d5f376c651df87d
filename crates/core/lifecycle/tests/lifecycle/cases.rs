//! Every case of the ordering fixture.

use serde_json::{Value, json};
use stowline_model::observation::ContainerObservation;
use stowline_model::time::Timestamp;

use crate::script::{Script, list, milliseconds};
use crate::world::World;

fn seconds(time: Option<Timestamp>) -> Value {
    match time {
        None => Value::Null,
        Some(Timestamp(time)) if time % 1000 == 0 => json!(time / 1000),
        Some(Timestamp(time)) => json!(time as f64 / 1000.0),
    }
}

fn cause(seen: &ContainerObservation) -> &'static str {
    let causes = [
        ("CannotStartContainerError: dependency graph:", "dependency"),
        ("CannotPullContainerError:", "pull"),
        ("CannotCreateContainerError:", "create"),
        ("CannotStartContainerError:", "start"),
    ];
    let Some(reason) = &seen.reason else { return "cancelled" };
    causes.into_iter().find(|(prefix, _)| reason.starts_with(prefix)).map_or("other", |(_, cause)| cause)
}

/// Returns what happened, in the shape of the case's `expected`.
fn play(case: &Value) -> Value {
    let Ok(script) = Script::parse(case) else {
        return json!({"startOrder": [], "finalStatus": "REJECTED", "stopCode": null});
    };
    let mut world = World::new(script, None);
    let task = world.run_until(milliseconds(&case["observeAt"]).unwrap_or(1_000_000));
    let names = || world.script.spec.containers.iter().map(|container| container.name.as_str());
    let mut started: Vec<_> =
        names().filter_map(|name| Some((world.truth_of(name).starts.first()?, name))).collect();
    started.sort_unstable();
    let container = |name: &str| {
        let seen = world.seen(name);
        let mut all = json!({
            "status": seen.status.as_str(),
            "startedAt": seconds(seen.timeline.started_at),
            "stoppedAt": seconds(seen.timeline.stopped_at),
            "exitCode": seen.exit_code,
            "restarts": seen.restarts,
            "cause": cause(seen),
        });
        let expected = &case["expected"]["containers"][name];
        all.as_object_mut().unwrap().retain(|key, _| expected.get(key).is_some());
        (name.to_owned(), all)
    };
    json!({
        "startOrder": started.iter().map(|(_, name)| name).collect::<Vec<_>>(),
        "finalStatus": task.status.as_str(),
        "stopCode": task.stop.map(|stop| format!("{:?}", stop.code)),
        "runningAt": seconds(task.started_at),
        "containers": Value::Object(names().map(container).collect()),
    })
}

#[test]
fn every_case_ends_as_expected_in_either_list_order() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/container-ordering.json")).unwrap();
    assert_ne!(list(&fixture["cases"]).len(), 0);
    for case in list(&fixture["cases"]) {
        assert_eq!(play(case), case["expected"], "{}", case["id"]);
        let mut reversed = case.clone();
        reversed["containers"].as_array_mut().unwrap().reverse();
        assert_eq!(play(&reversed), case["expected"], "{} reversed", case["id"]);
    }
}
