//! What registers, and still cannot start here or cannot get what it asks for.

use serde_json::{Value, json};
use stowline_definition::file::{Checked, Inputs, Purpose, Severity, load};

use crate::findings::assert_finding;
use crate::{single, windows, with};

fn load_task(task: &Value, container: &Value, purpose: Purpose) -> Checked {
    let task = with(json!({"executionRoleArn": "r", "volumes": [{"name": "v"}]}), task.clone());
    let request = single(task, container.clone());
    load("a.json", request.to_string().as_bytes(), &Inputs { purpose, ..Inputs::default() })
}

fn mounts(paths: &[&str]) -> Value {
    json!({"mountPoints": Value::from_iter(paths.iter().map(|path| json!({"sourceVolume": "v", "containerPath": path})))})
}

fn probe(command: &[&str]) -> Value {
    json!({"healthCheck": {"command": command}})
}

fn secret(source: &str) -> Value {
    json!({"secrets": [{"name": "KEY", "valueFrom": source}]})
}

#[test]
fn a_task_that_cannot_start_is_an_error_and_still_registers() {
    let none = || json!({});
    let volume = |source| json!({"volumes": [with(json!({"name": "v"}), source)]});
    let host = |more| with(json!({"image": "stowline://host", "command": ["true"]}), more);
    let images =
        ["my image", "$REPO/app:1", "REPLACE_ME", "<your-image>", "https://a.test/app", "app:", "/app"];
    let images = images.map(|image| (none(), json!({"image": image}), "--image a=IMAGE"));
    for (task, container, cause) in images.into_iter().chain([
        (none(), json!({"environmentFiles": [{"type": "s3", "value": "f"}]}), "--env-file"),
        (volume(json!({"configuredAtLaunch": true})), mounts(&["/data"]), "EBS"),
        (volume(json!({"host": {"sourcePath": "./data"}})), mounts(&["/data"]), "relative path"),
        (none(), mounts(&["data"]), "relative path"),
        (none(), mounts(&["/"]), "mount at /"),
        (none(), mounts(&["/data", "/data/"]), "two mounts"),
        (none(), json!({"workingDirectory": "app"}), "relative working directory"),
        (none(), json!({"extraHosts": [{"hostname": "db", "ipAddress": "db.test"}]}), "IP address"),
        (none(), probe(&["echo ok || exit 1"]), "runs with no shell"),
        (none(), probe(&["CMD", "curl -f x"]), "runs with no shell"),
        (none(), secret("arn:aws:s3:::bucket/key"), "secret KEY should be arn:aws:ssm:"),
        (none(), secret("arn:aws:ssm:r:1:app/key"), "secret KEY should be arn:aws:ssm:"),
        (none(), secret("arn:aws:secretsmanager:r:1:key"), "secret KEY should be arn:aws:secretsmanager:"),
        (none(), json!({"dockerSecurityOptions": ["credentialspec:arn:aws:s3:::a"]}), "credential spec"),
        (windows(), json!({"resourceRequirements": [{"type": "GPU", "value": "1"}]}), "a Windows container"),
        (json!({"networkMode": "awsvpc"}), host(none()), "namespaces"),
        (none(), host(json!({"hostname": "web"})), "a host process cannot"),
    ]) {
        for (purpose, severity) in [
            (Purpose::Check, Severity::Error),
            (Purpose::Deploy, Severity::Error),
            (Purpose::Explain, Severity::Warning),
        ] {
            let checked = load_task(&task, &container, purpose);
            assert_finding(&checked, severity, &[1], &[cause]);
            assert_eq!(checked.definitions[0].is_refused, severity == Severity::Error, "{cause}");
            assert!(checked.normalised().is_some(), "{cause}");
        }
    }
    // `run --secret` puts a value in the place of the ARN.
    assert!(!load_task(&none(), &secret("arn:aws:s3:::bucket/key"), Purpose::Run).has_errors());
}

#[test]
fn what_runs_but_not_as_it_was_meant_is_a_warning_with_its_remedy() {
    for (container, cause) in [
        (probe(&["CMD", "true", "&&", "false"]), "CMD-SHELL"),
        (json!({"linuxParameters": {"swappiness": 10}}), "without maxSwap"),
        (json!({"memory": null, "memoryReservation": 8, "linuxParameters": {"maxSwap": 8}}), "memory limit"),
        (json!({"image": "000000000000.dkr.ecr.us-east-1.amazonaws.com/app"}), "--param AWS::AccountId"),
    ] {
        assert_finding(&load_task(&json!({}), &container, Purpose::Check), Severity::Warning, &[1], &[cause]);
    }
}

#[test]
fn what_works_or_loses_nothing_gets_no_finding() {
    let digest = format!("Registry.test:5000/a/b_c:V1@sha256:{}", "0".repeat(64));
    for container in [
        probe(&["CMD-SHELL", "a || b"]),
        probe(&["CMD", "sh", "-c", "a || b"]),
        probe(&["CMD", "/my app/check"]),
        mounts(&["/data", "C:/data"]),
        secret("/shop/key"),
        json!({"image": digest}),
        json!({"image": "[::1]:5000/app:RC1"}),
        json!({"portMappings": [{"containerPort": 80, "name": "http", "appProtocol": "http"}]}),
    ] {
        let checked = load_task(&json!({"ephemeralStorage": {"sizeInGiB": 30}}), &container, Purpose::Check);
        assert_eq!(checked.render(false), "");
    }
}

#[test]
fn a_missing_image_names_the_flag_that_gives_one() {
    for image in [json!(null), json!("")] {
        let checked = load_task(&json!({}), &json!({"image": image}), Purpose::Check);
        assert_finding(&checked, Severity::Error, &[1], &["give --image a=IMAGE"]);
    }
}
