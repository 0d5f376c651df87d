//! What is filled in and computed, and that nothing else changes.

use serde_json::{Value, json};
use stowline_definition::normalise;

use crate::{register, registered, single, task, windows, with};

fn described(request: Value) -> Value {
    json!(registered(request))
}

#[test]
fn a_minimal_definition_gets_exactly_the_defaults_of_ecs() {
    let expected = json!({
        "family": "demo",
        "containerDefinitions": [{
            "name": "a", "image": "busybox", "memory": 64, "cpu": 0, "essential": true,
            "portMappings": [], "environment": [], "mountPoints": [], "volumesFrom": [], "systemControls": [],
        }],
        "volumes": [], "placementConstraints": [], "compatibilities": ["EC2", "EXTERNAL"],
    });
    assert_eq!(described(task([json!({})])), expected);
}

#[test]
fn a_health_check_gets_three_defaults_and_a_restart_policy_none() {
    let written = json!({"healthCheck": {"command": ["CMD", "true"]}, "restartPolicy": {"enabled": true}});
    let container = &described(task([written]))["containerDefinitions"][0];
    assert_eq!(
        container["healthCheck"],
        json!({"command": ["CMD", "true"], "interval": 30, "timeout": 5, "retries": 3})
    );
    assert_eq!(container["restartPolicy"], json!({"enabled": true}));
}

#[test]
fn the_host_port_is_filled_in_by_network_mode() {
    let (port, range) = (json!({"containerPort": 9300}), json!({"containerPortRange": "80-90"}));
    for (mode, mapping, host_port) in [
        (None, &port, Some(0)),
        (Some("awsvpc"), &port, Some(9300)),
        (Some("host"), &port, None),
        (Some("bridge"), &range, None),
    ] {
        let definition = described(single(json!({"networkMode": mode}), json!({"portMappings": [mapping]})));
        let filled =
            host_port.map_or(json!({"protocol": "tcp"}), |port| json!({"protocol": "tcp", "hostPort": port}));
        assert_eq!(
            definition["containerDefinitions"][0]["portMappings"],
            json!([with(mapping.clone(), filled)])
        );
    }
}

#[test]
fn sizes_with_units_become_numbers() {
    for (cpu, memory, expected) in
        [("1 vCPU", "1 GB", ["1024", "1024"]), (".25vcpu", "0.5gb", ["256", "512"])]
    {
        let definition = described(single(json!({"cpu": cpu, "memory": memory}), json!({})));
        assert_eq!([&definition["cpu"], &definition["memory"]], expected);
    }
}

#[test]
fn every_other_field_is_echoed_in_order_and_registers_again_unchanged() {
    let container = json!({
        "cpu": 1, "essential": true, "portMappings": [], "mountPoints": [], "volumesFrom": [], "links": [],
        "systemControls": [], "environment": [{"name": "Z", "value": ""}, {"name": "A"}, {"name": "Z", "value": "1"}],
        "repositoryCredentials": {"credentialsParameter": "arn"}, "dockerLabels": {}, "privileged": false,
    });
    let request = single(
        json!({
            "taskRoleArn": "task", "executionRoleArn": "execution", "networkMode": "bridge", "cpu": "256",
            "memory": "512", "pidMode": "host", "ipcMode": "none", "enableFaultInjection": false,
            "volumes": [{"name": "z"}, {"name": "a", "host": {}}], "placementConstraints": [],
            "requiresCompatibilities": ["FARGATE", "EC2"], "ephemeralStorage": {"sizeInGiB": 30},
            "proxyConfiguration": {"containerName": "a"}, "runtimePlatform": {"cpuArchitecture": "ARM64"},
            "inferenceAccelerators": [{"deviceName": "d", "deviceType": "t"}], "tags": [{"key": "z"}, {"key": "a"}],
        }),
        container,
    );
    let normalised = register(request.clone()).unwrap();
    assert_eq!(json!(normalised.to_request()), request);
    assert_eq!(normalise(normalised.to_request()), Ok(normalised));
}

#[test]
fn compatibilities_follow_network_size_and_features() {
    let fargate = json!({"networkMode": "awsvpc", "cpu": "256", "memory": "512"});
    let of = |task: Value, container: Value| {
        described(single(with(fargate.clone(), task), container))["compatibilities"].clone()
    };
    assert_eq!(of(json!({}), json!({})), json!(["EC2", "FARGATE", "MANAGED_INSTANCES"]));
    assert_eq!(
        of(json!({"networkMode": "host"}), json!({})),
        json!(["EC2", "EXTERNAL", "MANAGED_INSTANCES"])
    );
    assert_eq!(
        of(with(windows(), json!({"cpu": "8 vCPU", "memory": "20 GB"})), json!({})),
        json!(["EC2", "FARGATE"])
    );
    for (task, container) in [
        (json!({"memory": "768"}), json!({})),
        (json!({"cpu": "8 vCPU", "memory": "17 GB"}), json!({})),
        (json!({"cpu": null}), json!({})),
        (json!({"volumes": [{"name": "v", "host": {"sourcePath": "/v"}}]}), json!({})),
        (json!({}), json!({"privileged": true})),
        (json!({}), json!({"logConfiguration": {"logDriver": "syslog"}})),
    ] {
        assert_eq!(of(task, container), json!(["EC2", "MANAGED_INSTANCES"]));
    }
}

#[test]
fn required_attributes_are_echoed_without_those_of_stowline() {
    let definition = described(task([json!({"stopTimeout": 5, "privileged": true})]));
    let expected = json!([
        {"name": "com.amazonaws.ecs.capability.privileged-container"},
        {"name": "ecs.capability.container-ordering"},
    ]);
    assert_eq!(definition["requiresAttributes"], expected);
}

#[test]
fn only_a_linux_definition_for_fargate_raises_the_limit_on_open_files() {
    let open_files = |launch_type: &str, more: serde_json::Value| {
        let task = json!({"networkMode": "awsvpc", "requiresCompatibilities": [launch_type]});
        let definition = crate::registered(crate::single(crate::with(task, more), json!({})));
        stowline_definition::plan(&definition, None, &[], &[]).expect("it plans").spec.open_files
    };
    assert_eq!(open_files("FARGATE", json!({})), Some(65_535));
    assert_eq!([open_files("EC2", json!({})), open_files("FARGATE", crate::windows())], [None, None]);
}
