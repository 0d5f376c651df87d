//! From a stored definition and a request to a task's specification and placement rules.

use serde_json::{Value, json};
use stowline_definition::{Invalid, Plan, plan};
use stowline_model::attribute::capability::{self, DOCKER};
use stowline_model::rules::Strategy;
use stowline_model::spec::{HealthCommand, TOOLBOX_IMAGE};
use stowline_wire::ecs::{RunTaskRequest, TaskDefinition};

use crate::{member_of, registered, single, task, windows, wire, with};

fn run(definition: &TaskDefinition, request: Value) -> Result<Plan, Invalid> {
    let request: RunTaskRequest = wire(request);
    let constraints = request.placement_constraints.unwrap_or_default();
    plan(
        definition,
        request.overrides.as_ref(),
        &constraints,
        &request.placement_strategy.unwrap_or_default(),
    )
}

#[track_caller]
fn planned(request: Value) -> Plan {
    run(&registered(request), json!({})).expect("a definition alone always has a plan")
}

fn overriding(changes: Value) -> Value {
    json!({"overrides": {"containerOverrides": [with(json!({"name": "a"}), changes)]}})
}

#[test]
fn a_stored_revision_that_would_now_be_refused_still_has_a_plan() {
    let options = json!({"awslogs-group": "my group", "awslogs-create-group": "false", "tag": "x"});
    let request = task([json!({"logConfiguration": {"logDriver": "awslogs", "options": options}})]);
    assert!(crate::register(request.clone()).is_err());
    let plan = run(&wire(request), overriding(json!({"command": ["true"]}))).expect("it is not judged again");
    assert_eq!(json!(plan.spec.containers[0].log.as_ref().unwrap().options), options);
}

#[test]
fn every_field_with_an_effect_reaches_the_specification() {
    let app = json!({
        "cpu": 128, "memoryReservation": 32, "entryPoint": ["sh"], "command": ["-c", "x"], "workingDirectory": "/w",
        "environment": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}, {"name": "B"}],
        "portMappings": [
            {"containerPort": 80, "hostPort": 8080}, {"containerPort": 53, "protocol": "udp"},
            {"containerPortRange": "90-99"},
        ],
        "mountPoints": [{"sourceVolume": "host", "containerPath": "/h", "readOnly": true}],
        "volumesFrom": [{"sourceContainer": "b"}], "links": ["b", "b:db"], "startTimeout": 7, "stopTimeout": 8,
        "dependsOn": [{"containerName": "b", "condition": "COMPLETE"}],
        "healthCheck": {"command": ["CMD", "true"], "startPeriod": 9},
        "restartPolicy": {"enabled": true, "ignoredExitCodes": [0]},
        "logConfiguration": {"logDriver": "syslog", "options": {"tag": "t"}},
        "resourceRequirements": [{"type": "GPU", "value": "2"}],
    });
    let helper = json!({"essential": false, "restartPolicy": {"enabled": false}, "firelensConfiguration": {"type": "fluentd"}});
    let volumes = json!([
        {"name": "host", "host": {"sourcePath": "/srv"}}, {"name": "scratch", "host": {}},
        {"name": "kept", "dockerVolumeConfiguration": {"scope": "shared", "autoprovision": true, "driver": "local"}},
    ]);
    let mut definition = registered(with(
        task([app, helper]),
        json!({"cpu": "1 vCPU", "memory": "256", "pidMode": "host", "ipcMode": "none", "volumes": volumes}),
    ));
    assert_eq!(run(&definition, json!({})).unwrap().spec.revision, 0);
    definition.revision = Some(3);

    let port = |first, last, host: Option<u16>, protocol| json!({"container": {"first": first, "last": last}, "host": host, "protocol": protocol});
    let expected = json!({
        "family": "demo", "revision": 3, "cpu": 1024, "memory": 256, "pid_mode": "host", "ipc_mode": "none",
        "volumes": [
            {"name": "host", "source": {"host_path": "/srv"}}, {"name": "scratch", "source": {"task": {}}},
            {"name": "kept", "source": {"shared": {"driver": {"name": "local"}, "autoprovision": true}}},
        ],
        "containers": [{
            "name": "a", "image": "busybox", "essential": true, "cpu": 128, "memory": 64, "memory_reservation": 32,
            "gpus": 2, "entry_point": ["sh"], "command": ["-c", "x"], "working_directory": "/w",
            "environment": {"A": "2", "B": ""},
            "ports": [port(80, 80, Some(8080), "tcp"), port(53, 53, None, "udp"), port(90, 99, None, "tcp")],
            "mounts": [{"volume": "host", "path": "/h", "read_only": true}],
            "volumes_from": [{"container": "b", "read_only": false}],
            "links": [{"container": "b", "alias": "b"}, {"container": "b", "alias": "db"}],
            "depends_on": [{"container": "b", "condition": "complete"}],
            "start_timeout_seconds": 7, "stop_timeout_seconds": 8,
            "health_check": {
                "command": {"exec": ["true"]}, "interval_seconds": 30, "timeout_seconds": 5, "retries": 3,
                "start_period_seconds": 9,
            },
            "restart_policy": {"ignored_exit_codes": [0], "attempt_period_seconds": 300},
            "log": {"driver": "syslog", "options": {"tag": "t"}},
        }, {"name": "b", "image": "busybox", "memory": 64, "log_router": true, "firelens": {"kind": "fluentd", "adds_metadata": true}}],
    });
    assert_eq!(run(&definition, json!({})).unwrap().spec, wire(expected));
}

#[test]
fn engine_settings_reach_the_specification() {
    let written = json!({
        "dockerLabels": {"k": "v"}, "hostname": "h", "user": "1", "disableNetworking": true, "privileged": true,
        "readonlyRootFilesystem": true, "interactive": true, "pseudoTerminal": true, "dnsServers": ["192.0.2.1"],
        "dnsSearchDomains": ["test"], "extraHosts": [{"hostname": "db", "ipAddress": "192.0.2.2"}],
        "dockerSecurityOptions": ["no-new-privileges"], "systemControls": [{"namespace": "n", "value": "1"}],
        "ulimits": [{"name": "nofile", "softLimit": 1, "hardLimit": 2}],
        "linuxParameters": {
            "initProcessEnabled": true, "capabilities": {"add": ["KILL"], "drop": ["ALL"]}, "sharedMemorySize": 8,
            "maxSwap": 0, "swappiness": 0, "tmpfs": [{"containerPath": "/t", "size": 4, "mountOptions": ["ro"]}],
            "devices": [{"hostPath": "/dev/a"}, {"hostPath": "/dev/b", "containerPath": "/b", "permissions": ["read"]}],
        },
    });
    let expected = json!({
        "labels": {"k": "v"}, "hostname": "h", "user": "1", "disable_networking": true, "privileged": true,
        "read_only_root": true, "interactive": true, "terminal": true, "init": true, "dns_servers": ["192.0.2.1"],
        "dns_search_domains": ["test"], "extra_hosts": [{"name": "db", "address": "192.0.2.2"}],
        "security_options": ["no-new-privileges"], "sysctls": {"n": "1"},
        "ulimits": [{"name": "nofile", "soft": 1, "hard": 2}], "add_capabilities": ["KILL"],
        "drop_capabilities": ["ALL"], "shared_memory": 8, "max_swap": 0, "swappiness": 0,
        "tmpfs": [{"path": "/t", "size": 4, "options": ["ro"]}],
        "devices": [
            {"host_path": "/dev/a", "container_path": "/dev/a", "permissions": "rwm"},
            {"host_path": "/dev/b", "container_path": "/b", "permissions": "r"},
        ],
    });
    assert_eq!(planned(task([written])).spec.containers[0].docker, wire(expected));
}

#[test]
fn a_health_command_without_a_prefix_is_executed_directly() {
    let command = |words: Value| {
        let mut spec = planned(task([json!({"healthCheck": {"command": words}})])).spec;
        spec.containers.remove(0).health_check.map(|check| check.command)
    };
    assert_eq!(
        command(json!(["/check", "-q"])),
        Some(HealthCommand::Exec(vec!["/check".into(), "-q".into()]))
    );
    assert_eq!(command(json!(["CMD-SHELL", "a", "|| b"])), Some(HealthCommand::Shell("a || b".into())));
    assert_eq!(command(json!(["NONE"])), None);
}

#[test]
fn windows_ignores_task_sizes_and_the_platform_becomes_rules() {
    let sized = json!({"cpu": "1024", "memory": "2048"});
    let Plan { spec, rules } = planned(single(with(windows(), sized), json!({"cpu": 128})));
    assert_eq!((spec.demand().cpu.0, spec.demand().memory.0), (128, 64));
    assert_eq!(
        (rules.os_family.as_deref(), rules.cpu_architecture),
        (Some("WINDOWS_SERVER_2022_CORE"), None)
    );
    let rules = planned(single(json!({"runtimePlatform": {"cpuArchitecture": "X86_64"}}), json!({}))).rules;
    assert_eq!((rules.os_family, rules.cpu_architecture.as_deref()), (None, Some("x86_64")));
}

#[test]
fn features_require_their_capabilities() {
    let (api, none) = (capability::docker_api, json!({}));
    let secret = |source: &str| json!({"secrets": [{"name": "S", "valueFrom": source}]});
    let cases = [
        (
            json!({"taskRoleArn": "role"}),
            json!({"repositoryCredentials": {"credentialsParameter": "a"}}),
            vec![capability::REGISTRY_SECRETS.into()],
        ),
        (
            none.clone(),
            json!({"logConfiguration": {"logDriver": "splunk", "secretOptions": [
                {"name": "a", "valueFrom": "/path"}, {"name": "b", "valueFrom": "arn:aws:secretsmanager:r:1:secret:s"},
            ]}}),
            vec![
                capability::SSM_LOG_SECRETS.into(),
                capability::SECRETS_MANAGER_LOG_SECRETS.into(),
                capability::logging_driver("splunk"),
                api(19),
            ],
        ),
        (json!({"networkMode": "awsvpc"}), none.clone(), vec![capability::TASK_NETWORK.into(), api(18)]),
        (json!({"pidMode": "task"}), none.clone(), vec![capability::NAMESPACE_SHARING.into()]),
        (json!({"ipcMode": "task"}), none.clone(), vec![capability::NAMESPACE_SHARING.into()]),
        (json!({"pidMode": "host"}), none.clone(), vec![]),
        (none.clone(), secret("/path"), vec![capability::SSM_SECRETS.into()]),
        (
            none.clone(),
            secret("arn:aws:secretsmanager:r:1:secret:s"),
            vec![capability::SECRETS_MANAGER_SECRETS.into()],
        ),
        (none.clone(), json!({"restartPolicy": {"enabled": true}}), vec![capability::RESTART_POLICY.into()]),
        (
            none.clone(),
            json!({"portMappings": [{"containerPortRange": "1-2"}]}),
            vec![capability::PORT_RANGE.into()],
        ),
        (none.clone(), json!({"memoryReservation": 8, "user": "1"}), vec![api(17), api(21)]),
        (none.clone(), json!({"linuxParameters": {"initProcessEnabled": true}}), vec![api(25)]),
        (
            none.clone(),
            json!({"logConfiguration": {"logDriver": "gelf"}}),
            vec![capability::logging_driver("gelf"), api(19)],
        ),
        (
            none.clone(),
            json!({"healthCheck": {"command": ["true"], "startPeriod": 1}}),
            vec![capability::HEALTH_CHECK.into(), api(24), api(29)],
        ),
    ];
    for (task, container, mut expected) in cases {
        expected.push(DOCKER.into());
        expected.sort();
        let request = single(with(task, json!({"executionRoleArn": "role"})), container);
        assert_eq!(planned(request).rules.required_attributes, expected);
    }
}

#[test]
fn the_toolbox_needs_docker_only_for_what_a_host_process_would_lose() {
    let toolbox = json!({
        "image": TOOLBOX_IMAGE, "memoryReservation": 8, "healthCheck": {"command": ["CMD", "probe"]},
        "portMappings": [{"containerPort": 80}, {"containerPort": 81, "hostPort": 8081}], "stopTimeout": 2,
        "logConfiguration": {"logDriver": "awslogs"}, "dockerLabels": {"k": "v"}, "privileged": false,
    });
    let required =
        |task, changes| planned(single(task, with(toolbox.clone(), changes))).rules.required_attributes;
    let awslogs = capability::logging_driver("awslogs");
    assert_eq!(
        required(json!({}), json!({})),
        [&awslogs, capability::HEALTH_CHECK, capability::CONTAINER_ORDERING]
    );
    for (task, changes) in [
        (json!({}), json!({"user": "nobody"})),
        (json!({}), json!({"linuxParameters": {"capabilities": {"drop": ["ALL"]}}})),
        (json!({}), json!({"logConfiguration": {"logDriver": "syslog"}})),
        (json!({"networkMode": "none"}), json!({"portMappings": []})),
        (
            json!({"volumes": [{"name": "v"}]}),
            json!({"mountPoints": [{"sourceVolume": "v", "containerPath": "/v"}]}),
        ),
    ] {
        assert!(required(task, changes.clone()).contains(&DOCKER.to_owned()), "{changes}");
    }
}

#[test]
fn a_host_process_needs_consent_and_cannot_be_isolated() {
    let host = json!({"image": "stowline://host", "command": ["true"]});
    let Plan { spec, rules } = planned(task([host.clone()]));
    assert_eq!(
        (rules.required_attributes, spec.unsupported),
        (vec![capability::HOST_PROCESSES.to_owned()], vec![])
    );
    let expected = "The setting user of container 'a' is not supported: a host process is not a container.";
    assert_eq!(planned(task([with(host.clone(), json!({"user": "nobody"}))])).spec.unsupported, [expected]);
    let sharing = with(host.clone(), json!({"volumesFrom": [{"sourceContainer": "b"}]}));
    assert_eq!(planned(task([sharing, json!({})])).spec.unsupported.len(), 1);
    assert_eq!(planned(single(json!({"networkMode": "none"}), host)).spec.unsupported.len(), 1);
}

#[test]
fn storage_in_aws_is_unsupported_only_when_mounted() {
    for (source, value) in [
        ("fsxWindowsFileServerVolumeConfiguration", json!({"fileSystemId": "fs"})),
        ("s3filesVolumeConfiguration", json!({"fileSystemArn": "arn"})),
        ("configuredAtLaunch", json!(true)),
    ] {
        let spec =
            |container| planned(single(json!({"volumes": [{"name": "v", source: value}]}), container)).spec;
        assert_eq!((spec(json!({})).unsupported, spec(json!({})).volumes), (vec![], vec![]));
        let mounted = spec(json!({"mountPoints": [{"sourceVolume": "v", "containerPath": "/v"}]}));
        assert!(mounted.unsupported[0].contains(&format!("{source} of volume 'v'")));
    }
}

#[test]
fn efs_needs_its_capability_only_when_mounted() {
    let efs = json!({"fileSystemId": "fs-1", "authorizationConfig": {"accessPointId": "fsap-1"}});
    let plan = |container| {
        planned(single(json!({"volumes": [{"name": "v", "efsVolumeConfiguration": efs}]}), container))
    };
    let idle = plan(json!({}));
    assert_eq!((idle.spec.volumes, idle.rules.required_attributes), (vec![], vec![DOCKER.to_owned()]));
    let mounted = plan(json!({"mountPoints": [{"sourceVolume": "v", "containerPath": "/v"}]}));
    let source = json!({"efs": {"file_system": "fs-1", "access_point": "fsap-1", "root_directory": "/"}});
    assert_eq!((&mounted.spec.volumes[0].source, mounted.spec.unsupported.len()), (&wire(source), 0));
    assert_eq!(mounted.rules.required_attributes, [capability::EFS, DOCKER]);
}

#[test]
fn secrets_reach_the_specification_by_reference() {
    let container = |driver| {
        let secrets = json!([{"name": "N", "valueFrom": "/n"}]);
        let written = json!({
            "secrets": secrets, "repositoryCredentials": {"credentialsParameter": "login"},
            "logConfiguration": {"logDriver": driver, "secretOptions": secrets},
        });
        planned(single(json!({"executionRoleArn": "role"}), written)).spec.containers.remove(0)
    };
    let splunk = container("splunk");
    assert_eq!(
        (&splunk.secrets, splunk.repository_credentials),
        (&wire(json!({"N": "/n"})), Some("login".into()))
    );
    assert_eq!(splunk.log.unwrap().secret_options, splunk.secrets);
    assert!(container("awslogs").log.unwrap().secret_options.is_empty());
}

#[test]
fn settings_that_cannot_be_dropped_are_unsupported() {
    let log = |driver| json!({"logConfiguration": {"logDriver": driver, "secretOptions": [{"name": "n", "valueFrom": "v"}]}});
    let files = json!({"environmentFiles": [{"type": "s3", "value": "arn"}]});
    for (container, count) in
        [(files.clone(), 1), (json!({"credentialSpecs": ["a"]}), 1), (log("splunk"), 0), (log("awslogs"), 0)]
    {
        assert_eq!(planned(task([container])).spec.unsupported.len(), count);
    }
    assert_eq!(run(&registered(task([json!({})])), overriding(files)).unwrap().spec.unsupported.len(), 1);
}

#[test]
fn overrides_replace_commands_and_sizes_and_add_to_the_environment() {
    let variables = |names: [&str; 2], value: &str| names.map(|name| json!({"name": name, "value": value}));
    let definition =
        registered(task([json!({"command": ["old"], "environment": variables(["A", "B"], "old")})]));
    let mut request = overriding(json!({
        "command": ["new"], "environment": variables(["B", "C"], "new"), "cpu": 5, "memory": 99,
        "memoryReservation": 9, "resourceRequirements": [{"type": "GPU", "value": "1"}],
    }));
    request["overrides"] = with(request["overrides"].take(), json!({"cpu": "1 vCPU", "memory": "128"}));
    let expected = json!({"family": "demo", "cpu": 1024, "memory": 128, "containers": [{
        "name": "a", "image": "busybox", "essential": true, "command": ["new"], "cpu": 5, "memory": 99,
        "memory_reservation": 9, "gpus": 1, "environment": {"A": "old", "B": "new", "C": "new"},
    }]});
    assert_eq!(run(&definition, request).unwrap().spec, wire(expected));
    assert_eq!(run(&definition, overriding(json!({"command": []}))), run(&definition, json!({})));
}

#[test]
fn bad_requests_are_refused_by_member() {
    let constraints = member_of(&["attribute:disk exists"; 6]);
    let definition =
        registered(single(json!({"memory": "64", "placementConstraints": constraints}), json!({})));
    let strategy =
        |kind: Option<&str>, field: &str| json!({"placementStrategy": [{"type": kind, "field": field}]});
    let constrained = |constraints: Value| json!({"placementConstraints": constraints});
    let (field, expression) = ("placementStrategy[0].field", "placementConstraints[0].expression");
    for (request, path, opening) in [
        (
            overriding(json!({"command": ["x".repeat(8192)]})),
            "overrides",
            "Container Overrides length must be at most 8192",
        ),
        (
            overriding(json!({"name": "z"})),
            "overrides.containerOverrides[0].name",
            "Override for container named z is not",
        ),
        (overriding(json!({"name": null})), "overrides.containerOverrides[0].name", "Invalid setting"),
        (
            overriding(json!({"command": ["\0"]})),
            "overrides.containerOverrides[0].command[0]",
            "Invalid setting",
        ),
        (overriding(json!({"memory": 65})), "overrides", "The 'memory' setting for container 'a' is greater"),
        (
            json!({"overrides": {"memory": "32"}}),
            "overrides",
            "The 'memory' setting for container 'a' is greater",
        ),
        (json!({"overrides": {"cpu": "fast"}}), "overrides.cpu", "Invalid 'cpu' setting for task."),
        (
            constrained(member_of(&["agentConnected == true"; 5])),
            "placementConstraints",
            "A task can have at most 10",
        ),
        (constrained(member_of(&["attribute:"])), expression, "Invalid memberOf expression"),
        (constrained(json!([{}])), "placementConstraints[0].type", "placementConstraints[0].type should not"),
        (
            constrained(json!([{"type": "distinctInstance", "expression": "x"}])),
            expression,
            "distinctInstance expression should not be specified.",
        ),
        (
            json!({"placementStrategy": vec![json!({"type": "random"}); 6]}),
            "placementStrategy",
            "A task can have at most 5",
        ),
        (strategy(Some("binpack"), "disk"), field, "binpack field 'disk' is invalid"),
        (strategy(Some("random"), "cpu"), field, "random field should not be specified"),
        (strategy(Some("spread"), "attribute:"), field, "spread field 'attribute:' is invalid"),
        (strategy(None, "cpu"), "placementStrategy[0].type", "placementStrategy[0].type should not"),
    ] {
        let invalid = run(&definition, request).unwrap_err();
        assert!(invalid.path == path && invalid.message.starts_with(opening), "{invalid:?}");
    }
}

#[test]
fn the_request_adds_its_rules_after_those_of_the_definition() {
    let (stored, asked) = ("attribute:a exists", "attribute:b exists");
    let definition = registered(single(json!({"placementConstraints": member_of(&[stored])}), json!({})));
    let strategies = [
        ("spread", "attribute:Rack"),
        ("spread", "instanceId"),
        ("binpack", "MEMORY"),
        ("binpack", "cpu"),
        ("random", ""),
    ];
    let request = json!({
        "placementConstraints": [{"type": "distinctInstance"}, {"type": "memberOf", "expression": asked}],
        "placementStrategy": strategies.map(|(kind, field)| json!({"type": kind, "field": field})),
    });
    let rules = run(&definition, request).unwrap().rules;
    assert!(rules.distinct_instance);
    assert_eq!(rules.member_of, [stored, asked]);
    use Strategy::{BinpackCpu, BinpackMemory, Random, SpreadAttribute, SpreadInstances};
    assert_eq!(
        rules.strategies,
        [SpreadAttribute("Rack".into()), SpreadInstances, BinpackMemory, BinpackCpu, Random]
    );
}

#[test]
fn a_stored_definition_is_never_validated_again() {
    let broken =
        json!({"memory": 999, "cpu": -1, "stopTimeout": 1, "portMappings": [{"containerPort": 70_000}]});
    let lax = json!({"family": "a b", "memory": "64", "placementConstraints": member_of(&["(("; 11])});
    let stored: TaskDefinition = wire(with(task([json!({}), broken]), lax));
    let plan = run(&stored, overriding(json!({"memory": 32}))).unwrap();
    assert_eq!(plan.spec.containers[1].stop_timeout_seconds, Some(1));
    assert_eq!(plan.rules.member_of.len(), 11);
}
