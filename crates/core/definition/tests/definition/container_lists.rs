//! Lists of containers, whose task is written somewhere else.

use serde_json::json;
use stowline_definition::file::{Checked, Inputs, Purpose, Severity, TaskSettings, load};

use crate::findings::{assert_file_refused, assert_finding};
use crate::{request_of, wire};

const LIST: &str = r#"[
  {"name": "app", "image": "shop",
   "mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}],
   "secrets": [{"name": "KEY", "valueFrom": "/shop/key"}]},
  {"name": "proxy", "image": "nginx"}
]"#;

fn loaded(text: &str, purpose: Purpose, task: TaskSettings) -> Checked {
    load("web.json", text.as_bytes(), &Inputs { purpose, task, ..Inputs::default() })
}

fn whole_task() -> TaskSettings {
    TaskSettings {
        memory: Some("1 GB".to_owned()),
        execution_role: Some("role".to_owned()),
        volumes: vec![wire(json!({"name": "data", "host": {"sourcePath": "/srv"}}))],
        ..TaskSettings::default()
    }
}

#[test]
fn a_list_is_valid_and_says_what_its_task_must_supply() {
    for (purpose, severity) in [(Purpose::Check, Severity::Warning), (Purpose::Deploy, Severity::Error)] {
        let checked = loaded(LIST, purpose, TaskSettings::default());
        let found =
            Vec::from_iter(checked.findings.iter().map(|finding| (finding.severity, &finding.lines[..])));
        assert_eq!(found, [(severity, &[2, 5][..]), (severity, &[3]), (severity, &[4])]);
        let report = checked.render(false);
        assert!(
            ["--task-memory", "--volume data=", "--execution-role"].iter().all(|flag| report.contains(flag))
        );
        assert_eq!(checked.definitions[0].needs, ["memory", "the volume 'data'", "an execution role"]);
        assert_eq!(checked.normalised(), None);
    }
}

#[test]
fn the_task_comes_from_the_command_line() {
    let checked = loaded(LIST, Purpose::Deploy, whole_task());
    let request = request_of(&checked);
    assert_eq!(checked.findings, []);
    assert_eq!(
        [&request["family"], &request["memory"], &request["executionRoleArn"]],
        ["web", "1024", "role"]
    );
    assert_eq!(request["volumes"], json!([{"name": "data", "host": {"sourcePath": "/srv"}}]));

    let misspelt = TaskSettings { volumes: vec![wire(json!({"name": "date"}))], ..whole_task() };
    let report = loaded(LIST, Purpose::Check, misspelt).render(false);
    assert!(
        report.contains("--volume names 'date'") && report.contains("the containers mount data"),
        "{report}"
    );
}

#[test]
fn a_flag_replaces_what_a_whole_definition_says() {
    let text = format!(
        r#"{{"family": "f", "memory": "${{size}}", "volumes": [{{"name": "data"}}], "containerDefinitions": {LIST}}}"#
    );
    let checked = loaded(&text, Purpose::Check, whole_task());
    assert_eq!(checked.findings, []);
    assert_eq!(request_of(&checked)["volumes"], json!([{"name": "data", "host": {"sourcePath": "/srv"}}]));
    let lacking = TaskSettings { execution_role: None, ..whole_task() };
    assert_file_refused(
        loaded(&text, Purpose::Check, lacking),
        &[4],
        &["executionRoleArn", "--execution-role"],
    );
}

#[test]
fn a_list_keeps_its_own_faults_but_not_the_keys_that_terraform_drops() {
    let with = |member: &str| LIST.replace(r#""nginx""#, &format!(r#""nginx", {member}"#));
    assert_file_refused(
        loaded(&with(r#""portMapings": []"#), Purpose::Check, whole_task()),
        &[5],
        &["unknown key"],
    );
    assert_file_refused(
        loaded(&with(r#""memory": 2048"#), Purpose::Check, whole_task()),
        &[5],
        &["greater than for the task"],
    );
    let misplaced = loaded(&with(r#""network_mode": "awsvpc""#), Purpose::Check, whole_task());
    assert_finding(&misplaced, Severity::Warning, &[5], &["--network-mode"]);
}

#[test]
fn one_container_is_a_list_of_one() {
    let checked = loaded(r#"{"name": "app", "image": "shop"}"#, Purpose::Check, TaskSettings::default());
    assert_finding(&checked, Severity::Warning, &[1], &["must supply memory"]);
}
