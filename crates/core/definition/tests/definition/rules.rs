//! What registration refuses, and what it must not.

use serde_json::{Value, json};
use stowline_definition::{unsatisfiable, validate_tags};
use stowline_wire::ecs::Tag;

use crate::{member_of, register, registered, single, task, windows, wire, with};

/// Asserts that the request has exactly one fault, at `path`, whose message starts with `opening`.
#[track_caller]
fn assert_refused(request: Value, path: &str, opening: &str) -> String {
    let found = register(request).expect_err("the request is refused");
    assert_eq!(Vec::from_iter(found.iter().map(|invalid| &invalid.path)), [path], "{found:?}");
    assert!(found[0].message.starts_with(opening), "{found:?}");
    found[0].to_string()
}

/// Asserts that the only container breaks one rule at `member`, and that the message names both.
#[track_caller]
fn assert_member_refused(changes: Value, member: &str) {
    let opening = format!("Invalid setting for container 'a'. '{member}' ");
    let request = single(json!({"executionRoleArn": "role"}), changes);
    assert_refused(request, &first(member), &opening);
}

fn first(member: &str) -> String {
    format!("containerDefinitions[0].{member}")
}

fn second(member: &str) -> String {
    format!("containerDefinitions[1].{member}")
}

fn waits(name: &str, condition: &str) -> Value {
    json!({"dependsOn": [{"containerName": name, "condition": condition}]})
}

fn ports(mode: &str, containers: &[Value]) -> Value {
    with(
        task(containers.iter().map(|mappings| json!({"portMappings": mappings}))),
        json!({"networkMode": mode}),
    )
}

#[test]
fn names_are_required_plain_and_unique() {
    let family = |name: Value| single(json!({"family": name}), json!({}));
    assert_refused(family(json!(null)), "family", "Family should not be null or empty.");
    assert_refused(family(json!("a.b")), "family", "Family contains invalid characters.");
    assert_refused(family(json!("f".repeat(256))), "family", "Family is longer than 255");
    registered(family(json!("f".repeat(255))));
    assert_refused(
        task([json!({"name": ""})]),
        &first("name"),
        "Container.name should not be null or empty.",
    );
    assert_refused(
        task([json!({"name": "é"})]),
        &first("name"),
        "Container.name contains invalid characters.",
    );
    let twice = task([json!({}), json!({"name": "a"})]);
    let message =
        assert_refused(twice, &second("name"), "Container names must be unique within a task definition");
    assert!(message.contains("'a'"));
}

#[test]
fn a_task_has_one_to_ten_containers_and_one_is_essential() {
    assert_refused(task([]), "containerDefinitions", "Container list cannot be empty.");
    assert_refused(json!({"family": "demo"}), "containerDefinitions", "Container list cannot be empty.");
    registered(task(vec![json!({}); 10]));
    assert_refused(task(vec![json!({}); 11]), "containerDefinitions", "Too many containers.");
    let optional = task([json!({"essential": false})]);
    assert_refused(optional, &first("essential"), "Task definition doesn't have any essential container.");
}

#[test]
fn a_definition_is_at_most_64_kibibytes() {
    let padded = |bytes| task([json!({"command": ["x".repeat(bytes)]})]);
    registered(padded(65_000));
    assert_refused(padded(65_536), "", "Actual length: '");
}

#[test]
fn images_are_required_and_built_in_ones_must_exist() {
    let message = assert_refused(
        task([json!({"image": null})]),
        &first("image"),
        "Container.image should not be null or empty.",
    );
    assert!(message.contains("container 'a'"));
    assert_member_refused(json!({"image": "stowline://toolbox:latest"}), "image");
    assert_member_refused(json!({"image": "stowline://host"}), "command");
    for member in ["command", "entryPoint"] {
        registered(task([json!({"image": "stowline://host", member: ["true"]})]));
    }
}

#[test]
fn containers_fit_their_task() {
    let (memory, invalid) = (&first("memory"), "Invalid setting for container 'a'.");
    for unset in [json!(null), json!(0)] {
        let rule = "At least one of 'memory' or 'memoryReservation' must be specified.";
        assert_refused(task([json!({"memory": unset})]), memory, &format!("{invalid} {rule}"));
    }
    registered(single(json!({"memory": "64"}), json!({"memory": null})));
    registered(task([json!({"memory": null, "memoryReservation": 8})]));
    let rule = "'memory' must be greater than or equal to 'memoryReservation'.";
    assert_refused(task([json!({"memoryReservation": 65})]), memory, &format!("{invalid} {rule}"));
    let small = |container| single(json!({"memory": "63"}), container);
    assert_refused(
        small(json!({})),
        memory,
        "The 'memory' setting for container 'a' is greater than for the task",
    );
    let reserved = small(json!({"memory": null, "memoryReservation": 64}));
    assert_refused(reserved, &first("memoryReservation"), "The 'memoryReservation' setting");
    let shared = |cpu: &str| with(task([json!({"cpu": 128}), json!({"cpu": 128})]), json!({"cpu": cpu}));
    registered(shared("256"));
    let rule = "The sum of all container 'cpu' values cannot be greater than the task-level 'cpu' value";
    assert_refused(shared("255"), "cpu", rule);
}

#[test]
fn task_sizes_must_be_sizes() {
    for cpu in ["127", "196609", "-256", "many", "1 GB", "1e3 vCPU", "inf vcpu", "vCPU"] {
        assert_refused(single(json!({"cpu": cpu}), json!({})), "cpu", "Invalid 'cpu' setting for task.");
    }
    for memory in ["0", "-1", "1.5", "1 vCPU", "99999999999 GB"] {
        let request = single(json!({"memory": memory}), json!({"memory": null}));
        assert_refused(request, "memory", "Invalid 'memory' setting for task.");
    }
}

#[test]
fn numbers_stay_within_their_limits() {
    let limits = [
        ("healthCheck", "interval", 5, 300),
        ("healthCheck", "timeout", 2, 60),
        ("healthCheck", "retries", 1, 10),
        ("healthCheck", "startPeriod", 0, 300),
        ("restartPolicy", "restartAttemptPeriod", 60, 1800),
        ("linuxParameters", "swappiness", 0, 100),
    ];
    for (object, member, least, most) in limits {
        let set =
            |number: i32| json!({object: {"command": ["CMD", "true"], "enabled": true, member: number}});
        registered(task([set(least), set(most)]));
        assert_member_refused(set(least - 1), &format!("{object}.{member}"));
        assert_member_refused(set(most + 1), &format!("{object}.{member}"));
    }
    for member in ["cpu", "memory", "memoryReservation"] {
        assert_member_refused(json!({member: -1}), member);
    }
    for member in ["maxSwap", "sharedMemorySize"] {
        assert_member_refused(json!({"linuxParameters": {member: -1}}), &format!("linuxParameters.{member}"));
    }
    for phase in ["start", "stop"] {
        let member = format!("{phase}Timeout");
        let rule = format!("Granular {phase} timeout on container 'a' must be at least 2 seconds.");
        assert_refused(task([json!({&member: 1})]), &first(&member), &rule);
        registered(task([json!({&member: 2})]));
    }
    let ignoring =
        |codes| json!({"restartPolicy": {"enabled": true, "ignoredExitCodes": Vec::from_iter(0..codes)}});
    registered(task([ignoring(50)]));
    assert_member_refused(ignoring(51), "restartPolicy.ignoredExitCodes");
    let ulimit = |soft, hard| json!({"ulimits": [{"name": "core", "softLimit": soft, "hardLimit": hard}]});
    registered(task([ulimit(5, -1)]));
    assert_member_refused(ulimit(2, 1), "ulimits[0].softLimit");
    assert_member_refused(ulimit(0, -2), "ulimits[0].hardLimit");
    let gpus = |value| json!({"resourceRequirements": [{"type": "GPU", "value": value}]});
    registered(task([gpus("ALL"), json!({})]));
    assert!(crate::register(task([gpus("ALL"), gpus("1")])).unwrap_err()[0].message.contains("ALL GPUs"));
    for count in ["-1", "1.5", "two"] {
        let requirement = json!({"resourceRequirements": [{"type": "GPU", "value": count}]});
        assert_member_refused(requirement, "resourceRequirements[0].value");
    }
}

#[test]
fn required_members_of_list_items_are_named() {
    let items = [
        ("environment", json!({"name": "A"})),
        ("environmentFiles", json!({"value": "arn", "type": "s3"})),
        ("secrets", json!({"name": "A", "valueFrom": "a"})),
        ("extraHosts", json!({"hostname": "h", "ipAddress": "192.0.2.1"})),
        ("systemControls", json!({"namespace": "n", "value": "1"})),
        ("ulimits", json!({"name": "core", "softLimit": 1, "hardLimit": 1})),
        ("resourceRequirements", json!({"type": "GPU", "value": "1"})),
        ("portMappings", json!({"containerPort": 80})),
        ("mountPoints", json!({"sourceVolume": "data", "containerPath": "/data"})),
        ("volumesFrom", json!({"sourceContainer": "b"})),
        ("dependsOn", json!({"containerName": "b", "condition": "START"})),
    ];
    let surroundings = json!({"executionRoleArn": "role", "volumes": [{"name": "data"}]});
    for (list, item) in items {
        let request = |item: Value| with(task([json!({list: [item]}), json!({})]), surroundings.clone());
        registered(request(item.clone()));
        for member in item.as_object().unwrap().keys() {
            let path = format!("{list}[0].{member}");
            let message = format!("Invalid setting for container 'a'. '{path}' should not be null or empty.");
            assert_refused(request(with(item.clone(), json!({member: null}))), &first(&path), &message);
        }
    }
}

#[test]
fn required_members_of_objects_are_named() {
    for (object, member) in [
        ("restartPolicy", "enabled"),
        ("logConfiguration", "logDriver"),
        ("firelensConfiguration", "type"),
        ("repositoryCredentials", "credentialsParameter"),
    ] {
        assert_member_refused(json!({object: {}}), &format!("{object}.{member}"));
    }
    for (list, item, member) in [
        ("devices", json!({}), "hostPath"),
        ("tmpfs", json!({"size": 1}), "containerPath"),
        ("tmpfs", json!({"containerPath": "/run"}), "size"),
    ] {
        assert_member_refused(
            json!({"linuxParameters": {list: [item]}}),
            &format!("linuxParameters.{list}[0].{member}"),
        );
    }
    for (object, member) in [("proxyConfiguration", "containerName"), ("ephemeralStorage", "sizeInGiB")] {
        assert_refused(
            single(json!({object: {}}), json!({})),
            &format!("{object}.{member}"),
            "Invalid setting for the task.",
        );
    }
}

#[test]
fn a_health_check_needs_a_command_but_no_prefix() {
    for command in [json!(null), json!([]), json!(["CMD"]), json!(["CMD-SHELL", " "]), json!([""])] {
        assert_member_refused(json!({"healthCheck": {"command": command}}), "healthCheck.command");
    }
    for command in ["/healthcheck", "NONE"] {
        registered(task([json!({"healthCheck": {"command": [command]}})]));
    }
}

#[test]
fn nothing_that_reaches_a_process_holds_a_nul() {
    assert_member_refused(json!({"command": ["a", "b\0"]}), "command[1]");
    assert_member_refused(json!({"entryPoint": ["\0"]}), "entryPoint[0]");
    assert_member_refused(json!({"workingDirectory": "/\0"}), "workingDirectory");
    assert_member_refused(json!({"image": "a\0"}), "image");
    assert_member_refused(json!({"environment": [{"name": "A\0"}]}), "environment[0].name");
    assert_member_refused(json!({"environment": [{"name": "A", "value": "\0"}]}), "environment[0].value");
    assert_member_refused(json!({"healthCheck": {"command": ["CMD", "a\0"]}}), "healthCheck.command[1]");
}

#[test]
fn secrets_need_a_role_and_names_of_their_own() {
    let secret = json!({"secrets": [{"name": "KEY", "valueFrom": "/key"}]});
    let rule =
        "When you are specifying container secrets, you must also specify a value for 'executionRoleArn'";
    assert_refused(task([secret.clone()]), &first("secrets"), rule);
    let shared =
        single(json!({"executionRoleArn": "role"}), with(secret, json!({"environment": [{"name": "KEY"}]})));
    assert_refused(shared, &first("secrets[0].name"), "The secret name must be unique and not shared");
}

#[test]
fn a_secret_comes_from_a_parameter_or_from_secrets_manager() {
    let from = |source: &str| {
        single(
            json!({"executionRoleArn": "role"}),
            json!({"secrets": [{"name": "KEY", "valueFrom": source}]}),
        )
    };
    for source in [
        "key",
        "/app/key.1:3",
        "arn:aws:ssm:eu-west-1:1:parameter/app/key",
        "arn:aws-cn:secretsmanager:cn-north-1:1:secret:rds/a+b@c-AbCdEf:pass word::",
    ] {
        registered(from(source));
    }
    let path = &first("secrets[0].valueFrom");
    for source in ["p@ss word", "db:password::", &"k".repeat(2049)] {
        assert_refused(
            from(source),
            path,
            "The Systems Manager parameter name specified for secret KEY is invalid.",
        );
    }
}

#[test]
fn awslogs_takes_only_its_own_options() {
    let logged = |driver: &str, option: &str, value: &str| {
        task([json!({"logConfiguration": {"logDriver": driver, "options": {option: value}}})])
    };
    registered(logged("awslogs", "awslogs-create-group", "True"));
    registered(logged("awslogs", "max-buffer-size", "25 MB"));
    registered(logged("awslogs", "awslogs-multiline-pattern", r#"^{"time"|^[[]\d{4}"#));
    registered(logged("syslog", "tag", "web"));
    for (option, value, words) in [
        ("awslogs-groop", "g", "disallows options: awslogs-groop. Did you mean 'awslogs-group'?"),
        ("awslogs-group", "", "option 'awslogs-group' should not be null or empty"),
        ("awslogs-group", "my group", "option 'awslogs-group' contains invalid characters"),
        ("awslogs-create-group", "false", "option 'awslogs-create-group' should only be set to 'true'"),
        ("mode", "fast", "option 'mode' should be 'blocking' or 'non-blocking'"),
        ("max-buffer-size", "lots", "option 'max-buffer-size' should be a size"),
        ("awslogs-multiline-pattern", "^(?!at )", "option 'awslogs-multiline-pattern' is not a regular"),
    ] {
        let path = first(&format!("logConfiguration.options.{option}"));
        assert_refused(logged("awslogs", option, value), &path, &format!("Log driver awslogs {words}"));
    }
}

#[test]
fn a_dependency_must_be_able_to_meet_its_condition() {
    let unknown = "Cannot depend on container + 'ghost' because it does not exist";
    assert_refused(task([waits("ghost", "START")]), &first("dependsOn[0].containerName"), unknown);
    let condition = &first("dependsOn[0].condition");
    for ending in ["SUCCESS", "COMPLETE"] {
        let rule =
            "A dependency container with SUCCESS or COMPLETE condition cannot be an essential container";
        let message = assert_refused(task([waits("b", ending), json!({})]), condition, rule);
        assert!(message.ends_with("(container 'a' waits for 'b')"));
        registered(task([waits("b", ending), json!({"essential": false})]));
    }
    for unchecked in [json!({}), json!({"healthCheck": {"command": ["NONE"]}})] {
        let rule = "A dependency container with HEALTHY condition must have health check configured";
        assert_refused(task([waits("b", "HEALTHY"), unchecked]), condition, rule);
    }
    registered(task([waits("b", "HEALTHY"), json!({"healthCheck": {"command": ["CMD", "true"]}})]));
}

#[test]
fn cycles_are_refused_through_any_kind_of_edge() {
    let (rule, links) = ("Container dependsOn contains a cycle", |name: &str| json!({"links": [name]}));
    assert_refused(task([waits("a", "START")]), &first("dependsOn[0]"), rule);
    assert_refused(
        task([links("b"), links("a:alias")]),
        &second("links[0]"),
        "Container links should not have a cycle",
    );
    let from_b = json!({"volumesFrom": [{"sourceContainer": "b"}]});
    let mixed = task([waits("b", "START"), waits("c", "START"), links("d"), from_b.clone()]);
    assert_eq!(
        assert_refused(mixed, "containerDefinitions[3].volumesFrom[0]", rule),
        format!(
            "{rule}: 'b' waits for 'c' (dependsOn), 'c' waits for 'd' (links), 'd' waits for 'b' (volumesFrom)."
        )
    );
    registered(task([with(links("c"), waits("b", "START")), json!({}), from_b]));
}

#[test]
fn links_and_shared_volumes_name_siblings() {
    assert_member_refused(json!({"links": ["ghost:alias"]}), "links[0]");
    assert_member_refused(json!({"links": ["a:"]}), "links[0]");
    assert_member_refused(
        json!({"volumesFrom": [{"sourceContainer": "ghost"}]}),
        "volumesFrom[0].sourceContainer",
    );
    for mode in ["awsvpc", "host"] {
        let linked = with(task([json!({"links": ["b"]}), json!({})]), json!({"networkMode": mode}));
        assert_refused(linked, &first("links"), &format!("Links are not supported when networkMode={mode}"));
    }
}

#[test]
fn ports_suit_the_network_mode() {
    for mode in ["host", "awsvpc"] {
        let rule = format!(
            "When networkMode={mode}, the host ports and container ports in port mappings must match."
        );
        let mapping = |host| [json!([{"containerPort": 80, "hostPort": host}])];
        assert_refused(ports(mode, &mapping(81)), &first("portMappings[0].hostPort"), &rule);
        registered(ports(mode, &mapping(80)));
        registered(ports(mode, &mapping(0)));
    }
    assert_refused(
        ports("none", &[json!([{"containerPort": 80}])]),
        &first("portMappings"),
        "Invalid setting",
    );
    let range = &first("portMappings[0].containerPortRange");
    assert_refused(ports("host", &[json!([{"containerPortRange": "1-2"}])]), range, "Invalid setting");
    let both = json!([{"containerPortRange": "1-2", "containerPort": 80}]);
    assert_refused(ports("bridge", &[both]), range, "cannot specify both single port and port range");
}

#[test]
fn ports_and_ranges_are_bounded() {
    for number in [0, -1, 65_536] {
        assert_member_refused(
            json!({"portMappings": [{"containerPort": number}]}),
            "portMappings[0].containerPort",
        );
    }
    assert_member_refused(
        json!({"portMappings": [{"containerPort": 1, "hostPort": 65_536}]}),
        "portMappings[0].hostPort",
    );
    for range in ["80", "9-8", "8-8", "0-8", "1-65536", "a-b"] {
        let mappings = json!({"portMappings": [{"containerPortRange": range}]});
        assert_member_refused(mappings, "portMappings[0].containerPortRange");
    }
    let range = |index: u32| json!({"containerPortRange": format!("{index}0-{index}9")});
    registered(task([json!({"portMappings": Vec::from_iter((1..=100).map(range))})]));
    assert_member_refused(json!({"portMappings": Vec::from_iter((1..=101).map(range))}), "portMappings");
}

#[test]
fn no_two_mappings_claim_one_port_or_name() {
    let fixed = |protocol: &str| json!([{"containerPort": 80, "hostPort": 80, "protocol": protocol}]);
    let later = &second("portMappings[0]");
    for mode in ["bridge", "host", "awsvpc"] {
        assert_refused(
            ports(mode, &[fixed("udp"), fixed("udp")]),
            later,
            "UDP host port '80' is mapped multiple times in task.",
        );
        registered(ports(mode, &[fixed("tcp"), fixed("udp")]));
    }
    let dynamic = json!([{"containerPort": 80}, {"containerPort": 80}]);
    registered(ports("bridge", &[dynamic.clone(), dynamic]));

    let rule = "container port is used multiple times in task";
    let (range, inside) = (json!({"containerPortRange": "80-90"}), json!({"containerPort": 90}));
    assert_refused(ports("bridge", &[json!([range, inside])]), &first("portMappings[1]"), rule);
    let apart = [json!([range]), json!([{"containerPortRange": "85-95"}])];
    assert_refused(ports("awsvpc", &apart), later, rule);
    registered(ports("bridge", &apart));

    let named = json!([{"containerPort": 80, "name": "http"}]);
    let path = second("portMappings[0].name");
    assert_refused(ports("bridge", &[named.clone(), named]), &path, "port mapping name is already used");
}

#[test]
fn volumes_are_declared_once_with_one_source() {
    let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]});
    assert_refused(task([mount]), &first("mountPoints[0].sourceVolume"), "Unknown volume 'data'");
    let volumes = |volumes: Value| single(json!({"volumes": volumes}), json!({}));
    let invalid = "Invalid setting for volume 'v'.";
    assert_refused(volumes(json!([{"name": "v"}, {"name": "v"}])), "volumes[1].name", invalid);
    assert_refused(volumes(json!([{}])), "volumes[0].name", "Volume.name should not be null or empty.");
    assert_refused(
        volumes(json!([{"name": "../v"}])),
        "volumes[0].name",
        "Volume.name contains invalid characters.",
    );
    let two = |host: Value| {
        volumes(json!([{"name": "v", "host": host, "dockerVolumeConfiguration": {"scope": "task"}}]))
    };
    assert_refused(two(json!({"sourcePath": "/v"})), "volumes[0].dockerVolumeConfiguration", invalid);
    registered(two(json!({})));
    for (source, member) in [
        ("efsVolumeConfiguration", "fileSystemId"),
        ("fsxWindowsFileServerVolumeConfiguration", "fileSystemId"),
        ("s3filesVolumeConfiguration", "fileSystemArn"),
    ] {
        assert_refused(
            volumes(json!([{"name": "v", source: {}}])),
            &format!("volumes[0].{source}.{member}"),
            invalid,
        );
    }
}

#[test]
fn a_windows_task_has_no_linux_parameters() {
    let linux_only = json!({
        "disableNetworking": true, "dnsServers": ["192.0.2.1"], "dnsSearchDomains": ["test"], "links": ["b"],
        "extraHosts": [{"hostname": "h", "ipAddress": "192.0.2.1"}], "linuxParameters": {"maxSwap": 0},
        "privileged": true, "readonlyRootFilesystem": true, "user": "0",
        "ulimits": [{"name": "core", "softLimit": 0, "hardLimit": 0}],
    });
    for (member, value) in linux_only.as_object().unwrap() {
        let request = task([json!({member: value}), json!({})]);
        registered(request.clone());
        let message = format!("Invalid setting for container 'a'. '{member}' is not supported on Windows.");
        assert_refused(with(request, windows()), &first(member), &message);
    }
    for (changes, path) in [
        (json!({"pidMode": "host"}), "pidMode"),
        (json!({"ipcMode": "none"}), "ipcMode"),
        (json!({"networkMode": "bridge"}), "networkMode"),
        (json!({"proxyConfiguration": {"containerName": "a"}}), "proxyConfiguration"),
        (
            json!({"volumes": [{"name": "v", "dockerVolumeConfiguration": {"scope": "task"}}]}),
            "volumes[0].dockerVolumeConfiguration",
        ),
    ] {
        assert_refused(single(with(windows(), changes), json!({})), path, "Invalid setting for");
    }
    let unset = json!({"privileged": false, "links": [], "user": "", "linuxParameters": {"capabilities": {"add": []}}});
    registered(single(with(windows(), json!({"networkMode": "awsvpc"})), unset));
}

#[test]
fn constraints_parse_and_are_at_most_ten() {
    let constrained = |constraints: Value| single(json!({"placementConstraints": constraints}), json!({}));
    let (good, path) = ("attribute:disk exists", "placementConstraints[0].expression");
    registered(constrained(member_of(&[good; 10])));
    assert_refused(constrained(member_of(&[good; 11])), "placementConstraints", "A task can have at most 10");
    assert_refused(constrained(member_of(&[""])), path, path);
    assert_refused(
        constrained(json!([{"expression": good}])),
        "placementConstraints[0].type",
        "Invalid setting",
    );
    let message = assert_refused(
        constrained(member_of(&["attribute:disk is ssd"])),
        path,
        "Invalid memberOf expression",
    );
    assert!(message.contains("\nattribute:disk is ssd\n               ^^ "), "{message}");
}

#[test]
fn clashing_constraints_register_and_are_named() {
    let on_windows = |expression| {
        registered(single(
            with(windows(), json!({"placementConstraints": member_of(&[expression])})),
            json!({}),
        ))
    };
    let clash = unsatisfiable(&on_windows("attribute:ecs.os-type == linux")).unwrap();
    assert!(clash.contains("WINDOWS_SERVER_2022_CORE") && clash.contains("ecs.os-type == linux"), "{clash}");
    assert_eq!(unsatisfiable(&on_windows("attribute:ecs.os-type == windows")), None);
}

#[test]
fn tags_are_few_short_unreserved_and_distinct() {
    let fault = |tags: Value| validate_tags(&wire::<Vec<Tag>>(tags)).err().map(|invalid| invalid.path);
    let many = |count: u32| (0..count).map(|key| json!({"key": key.to_string()})).collect();
    assert_eq!(fault(many(50)), None);
    assert_eq!(fault(many(51)).unwrap(), "tags");
    assert_eq!(
        fault(json!([{"key": "é".repeat(128), "value": "é".repeat(256)}, {"key": "a"}, {"key": "A"}])),
        None
    );
    for key in ["", "AWS:owner", "a", &"k".repeat(129)] {
        assert_eq!(fault(json!([{"key": "a"}, {"key": key}])).unwrap(), "tags[1].key");
    }
    assert_eq!(fault(json!([{"key": "a", "value": "v".repeat(257)}])).unwrap(), "tags[0].value");
    assert_refused(single(json!({"tags": [{"key": "aws:x"}]}), json!({})), "tags[0].key", "Tag key 'aws:x'");
}

#[test]
fn every_fault_is_listed() {
    let request = single(json!({"family": "a b"}), json!({"image": "", "cpu": -1}));
    let paths: Vec<_> = register(request).unwrap_err().into_iter().map(|invalid| invalid.path).collect();
    assert_eq!(paths, ["family".to_owned(), first("image"), first("cpu")]);
}
