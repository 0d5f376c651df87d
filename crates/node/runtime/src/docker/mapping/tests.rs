use std::sync::Arc;

use serde_json::{Value, json};
use stowline_model::id::TaskId;

use super::*;

const MIB: i64 = 1 << 20;

fn context(mut task: Value, mut container: Value) -> Context {
    container["name"] = "web_app".into();
    (task["family"], task["revision"], task["containers"]) = ("shop".into(), 7.into(), json!([container]));
    Context {
        task: TaskId::new(5, 1),
        task_arn: "arn".to_owned(),
        cluster: "lab".to_owned(),
        region: "eu-west-1".to_owned(),
        spec: Arc::new(serde_json::from_value(task).unwrap()),
        index: 0,
        injected: Default::default(),
    }
}

fn facts(os: OsType) -> RequestInputs<'static> {
    RequestInputs {
        agent_id: "agent",
        os,
        processors: 4,
        image: "app:1",
        image_sets_region: false,
        blocks: &[PortRange { first: 39_000, last: 39_003 }, PortRange { first: 40_000, last: 40_001 }],
        host_address: None,
        log_defaults: Default::default(),
        cgroup_parent: None,
        efs: const { &BTreeMap::new() },
    }
}

fn map(os: OsType, task: Value, container: Value) -> Result<Value, Error> {
    request(&context(task, container), &facts(os)).map(|body| serde_json::to_value(body).unwrap())
}

/// Each case is a task, a container, and members of `HostConfig`, where null means absent.
#[track_caller]
fn check_host(os: OsType, cases: Value) {
    for case in cases.as_array().unwrap() {
        let body = map(os, case[0].clone(), case[1].clone()).unwrap();
        for (name, expected) in case[2].as_object().unwrap() {
            assert_eq!(&body["HostConfig"][name], expected, "{name} in {case}");
        }
    }
}

fn name(of: &str) -> String {
    scoped_name("agent", &context(json!({}), json!({})), of)
}

#[test]
fn a_name_is_fixed_because_a_newer_agent_must_find_it() {
    assert_eq!(name("web_app"), "ecs-shop-7-webapp-1414ac0fc6e2be6ba0f9");
    assert_ne!(name("web_app"), name("webapp"));
    assert!(name(&"x".repeat(255)).len() < 255);
}

#[test]
fn a_bare_container_sets_only_what_ecs_does() {
    let labels = json!({"team": "a", "com.amazonaws.ecs.cluster": "forged", "stowline.task": "forged"});
    let expected = json!({
        "Image": "app:1",
        "Env": ["AWS_DEFAULT_REGION=eu-west-1", "AWS_EXECUTION_ENV=AWS_ECS_EC2", "AWS_REGION=eu-west-1"],
        "Healthcheck": {"Test": ["NONE"]},
        "Labels": {
            "team": "a",
            "com.amazonaws.ecs.cluster": "lab",
            "com.amazonaws.ecs.container-name": "web_app",
            "com.amazonaws.ecs.task-arn": "arn",
            "com.amazonaws.ecs.task-definition-family": "shop",
            "com.amazonaws.ecs.task-definition-version": "7",
            "stowline.agent": "agent",
            "stowline.task": TaskId::new(5, 1),
        },
        "HostConfig": {"CpuShares": 2, "NetworkMode": "bridge"},
    });
    assert_eq!(map(OsType::Linux, json!({}), json!({"docker": {"labels": labels}})), Ok(expected));
}

#[test]
fn every_option_reaches_its_field() {
    let container = json!({
        "entry_point": ["run"], "command": ["-v"], "working_directory": "/srv",
        "environment": {"AWS_REGION": "mine", "AWS_EXECUTION_ENV": "mine"},
        "links": [{"container": "db", "alias": "store"}],
        "volumes_from": [{"container": "db", "read_only": true}, {"container": "cache", "read_only": false}],
        "docker": {
            "hostname": "box", "user": "1:2", "disable_networking": true, "privileged": true,
            "read_only_root": true, "interactive": true, "terminal": true, "init": true,
            "dns_servers": ["203.0.113.1"], "dns_search_domains": ["test"],
            "extra_hosts": [{"name": "db", "address": "203.0.113.2"}],
            "security_options": ["no-new-privileges"],
            "ulimits": [{"name": "nofile", "soft": 1, "hard": 2}],
            "sysctls": {"net.core.somaxconn": "9"},
            "add_capabilities": ["NET_ADMIN"], "drop_capabilities": ["ALL"],
            "devices": [{"host_path": "/dev/a", "container_path": "/dev/b", "permissions": "rw"}],
            "tmpfs": [{"path": "/run", "size": 8, "options": ["noexec"]}],
            "shared_memory": 3,
        },
    });
    let mut body = map(OsType::Linux, json!({"pid_mode": "host", "ipc_mode": "none"}), container).unwrap();
    body.as_object_mut().unwrap().remove("Labels");
    let expected = json!({
        "Image": "app:1", "Entrypoint": ["run"], "Cmd": ["-v"], "WorkingDir": "/srv",
        "Env": ["AWS_EXECUTION_ENV=mine", "AWS_REGION=mine"],
        "Hostname": "box", "User": "1:2", "NetworkDisabled": true, "OpenStdin": true, "Tty": true,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "CpuShares": 2, "NetworkMode": "bridge", "PidMode": "host", "IpcMode": "none",
            "Links": [name("db") + ":store"], "VolumesFrom": [name("db") + ":ro", name("cache")],
            "Privileged": true, "ReadonlyRootfs": true, "Init": true,
            "Dns": ["203.0.113.1"], "DnsSearch": ["test"], "ExtraHosts": ["db:203.0.113.2"],
            "SecurityOpt": ["no-new-privileges"],
            "Ulimits": [{"Name": "nofile", "Soft": 1, "Hard": 2}],
            "Sysctls": {"net.core.somaxconn": "9"},
            "CapAdd": ["NET_ADMIN"], "CapDrop": ["ALL"],
            "Devices": [{"PathOnHost": "/dev/a", "PathInContainer": "/dev/b", "CgroupPermissions": "rw"}],
            "Tmpfs": {"/run": "noexec,size=8m"},
            "ShmSize": 3 * MIB,
        },
    });
    assert_eq!(body, expected);
}

#[test]
fn linux_limits_stay_within_what_docker_takes() {
    let cases = json!([
        [{}, {"cpu": 512}, {"CpuShares": 512, "NanoCpus": null, "Memory": null}],
        [{}, {"cpu": u32::MAX}, {"CpuShares": 262_144}],
        [{"cpu": 256}, {}, {"NanoCpus": 250_000_000, "CpuShares": 256}],
        [{"cpu": 1}, {}, {"NanoCpus": 10_000_000}],
        [{"cpu": u32::MAX}, {}, {"NanoCpus": 4_000_000_000_u64}],
        [{"memory": 512}, {"memory_reservation": 64}, {"Memory": 512 * MIB, "MemoryReservation": 64 * MIB}],
        [{"memory": 512}, {"memory": 128}, {"Memory": 128 * MIB}],
        [{"memory": 512}, {"memory": 0, "memory_reservation": 600}, {"MemoryReservation": 512 * MIB}],
        [{}, {"memory": 4, "memory_reservation": 1}, {"Memory": 6 * MIB, "MemoryReservation": 6 * MIB}],
        [{}, {"memory": 64, "docker": {"max_swap": 16, "swappiness": 0}}, {"MemorySwap": 80 * MIB, "MemorySwappiness": 0}],
        [{}, {"memory": 64, "docker": {"swappiness": 9}}, {"MemorySwap": null, "MemorySwappiness": null}],
    ]);
    check_host(OsType::Linux, cases);
    let error = map(OsType::Linux, json!({"memory": 64}), json!({"memory": 65})).unwrap_err();
    assert_eq!(error.to_string(), "memory of 65 MiB is more than the task's 64 MiB");
}

#[test]
fn windows_has_percentages_a_higher_floor_and_no_bridge() {
    let cases = json!([
        [{}, {"cpu": 1024}, {"CpuPercent": 25, "CpuShares": null, "NetworkMode": null}],
        [{}, {}, {"CpuPercent": null}],
        [{}, {"cpu": 1}, {"CpuPercent": 1}],
        [{"cpu": 2048}, {}, {"CpuPercent": 50, "NanoCpus": null}],
        [{}, {"cpu": 100_000}, {"CpuPercent": 100}],
        [{}, {"memory": 64, "memory_reservation": 32}, {"Memory": 256 * MIB, "MemoryReservation": null}],
        [{"network_mode": "none"}, {}, {"NetworkMode": "none"}],
    ]);
    check_host(OsType::Windows, cases);
}

#[test]
fn a_credential_spec_is_rewritten_for_the_engine_or_refused() {
    let with = |os, option: &str| map(os, json!({}), json!({"docker": {"security_options": [option]}}));
    let body = with(OsType::Windows, "credentialspec:file://web.json").unwrap();
    assert_eq!(body["HostConfig"]["SecurityOpt"], json!(["credentialspec=file://web.json"]));
    for (os, option) in [
        (OsType::Windows, "credentialspec:arn:aws:s3:::shop/web.json"),
        (OsType::Windows, "credentialspecdomainless:file://web.json"),
        (OsType::Linux, "credentialspec:file://web.json"),
    ] {
        assert!(matches!(with(os, option), Err(Error::Unsupported(_))), "{option}");
    }
}

#[test]
fn windows_refuses_linux_fields_by_name() {
    for (task, container, field) in [
        (json!({"network_mode": "host"}), json!({}), "networkMode host"),
        (json!({"network_mode": "awsvpc"}), json!({}), "networkMode awsvpc"),
        (json!({"pid_mode": "host"}), json!({}), "pidMode"),
        (json!({}), json!({"links": [{"container": "db", "alias": "db"}]}), "links"),
        (json!({}), json!({"docker": {"privileged": true}}), "privileged"),
        (json!({}), json!({"docker": {"read_only_root": true}}), "readonlyRootFilesystem"),
        (json!({}), json!({"docker": {"drop_capabilities": ["ALL"]}}), "linuxParameters.capabilities"),
    ] {
        assert!(map(OsType::Linux, task.clone(), container.clone()).is_ok());
        let refusal = Error::Unsupported(format!("a Windows container cannot honour {field}"));
        assert_eq!(map(OsType::Windows, task, container), Err(refusal));
    }
}

#[test]
fn every_path_of_a_windows_container_has_a_drive_and_backslashes() {
    let task = json!({"volumes": [
        {"name": "host", "source": {"host_path": "D:/logs/"}},
        {"name": "own", "source": {"task": {}}},
    ]});
    let container = json!({"working_directory": "/app", "mounts": [
        {"volume": "host", "path": "c:/logs", "read_only": true},
        {"volume": "own", "path": "/cache", "read_only": false},
    ]});
    let body = map(OsType::Windows, task, container).unwrap();
    assert_eq!(body["WorkingDir"], r"C:\app");
    assert_eq!(body["HostConfig"]["Binds"], json!([r"D:\logs:c:\logs:ro"]));
    assert_eq!(body["HostConfig"]["Mounts"][0]["Target"], r"C:\cache");
}

#[test]
fn ports_are_bound_only_on_a_bridge() {
    let container = json!({"ports": [
        {"container": {"first": 80, "last": 80}, "host": 8080, "protocol": "tcp"},
        {"container": {"first": 80, "last": 80}, "host": null, "protocol": "tcp"},
        {"container": {"first": 53, "last": 54}, "host": null, "protocol": "udp"},
    ]});
    let bindings = json!({
        "80/tcp": [{"HostPort": "8080"}, {"HostPort": "39000-39003"}],
        "53/udp": [{"HostPort": "40000"}],
        "54/udp": [{"HostPort": "40001"}],
    });
    let cases = json!([
        [{}, container, {"PortBindings": bindings}],
        [{"network_mode": "host"}, container, {"PortBindings": null, "NetworkMode": "host"}],
        [{"network_mode": "none"}, container, {"PortBindings": null, "NetworkMode": "none"}],
    ]);
    check_host(OsType::Linux, cases);
    let exposed = json!({"53/udp": {}, "54/udp": {}, "80/tcp": {}});
    assert_eq!(map(OsType::Linux, json!({}), container).unwrap()["ExposedPorts"], exposed);
}

#[test]
fn only_a_tasks_own_volume_bears_the_agents_labels() {
    let driver = json!({"name": "nfs", "options": {"o": "ro"}, "labels": {"team": "a"}});
    let task = json!({"volumes": [
        {"name": "host", "source": {"host_path": "/srv"}},
        {"name": "own", "source": {"task": {}}},
        {"name": "made", "source": {"shared": {"driver": driver, "autoprovision": true}}},
        {"name": "found", "source": {"shared": {"driver": driver, "autoprovision": false}}},
    ]});
    let mounts = ["host", "own", "made", "found"]
        .map(|volume| json!({"volume": volume, "path": format!("/{volume}"), "read_only": volume != "own"}));
    let ours = json!({"stowline.agent": "agent", "stowline.task": TaskId::new(5, 1)});
    let expected = json!({"Binds": ["/srv:/host:ro"], "Mounts": [
        {"Type": "volume", "Source": name("own"), "Target": "/own",
         "VolumeOptions": {"Labels": ours, "DriverConfig": {"Name": "local"}}},
        {"Type": "volume", "Source": "made", "Target": "/made", "ReadOnly": true,
         "VolumeOptions": {"Labels": {"team": "a"}, "DriverConfig": {"Name": "nfs", "Options": {"o": "ro"}}}},
        {"Type": "volume", "Source": "found", "Target": "/found", "ReadOnly": true},
    ]});
    check_host(OsType::Linux, json!([[task, {"mounts": mounts}, expected]]));
    assert!(map(OsType::Linux, json!({}), json!({"mounts": mounts})).is_err());
}

#[test]
fn aws_log_drivers_never_reach_docker() {
    let log = |driver: &str| json!({"log": {"driver": driver, "options": {"mode": "non-blocking"}}});
    let copy = json!({"max-size": "10m", "max-file": "2", "mode": "non-blocking", "max-buffer-size": "256k"});
    let captured = json!({"Type": "json-file", "Config": copy});
    let passed = json!({"Type": "syslog", "Config": {"mode": "non-blocking", "max-buffer-size": "10m"}});
    let cases = json!([
        [{}, log("awslogs"), {"LogConfig": captured}],
        [{}, log("awsfirelens"), {"LogConfig": captured}],
        [{}, log("syslog"), {"LogConfig": passed}],
    ]);
    check_host(OsType::Linux, cases);
}

#[test]
fn settings_of_shared_namespaces_move_to_the_pause_container() {
    let port = json!({"container": {"first": 80, "last": 80}, "host": 80, "protocol": "tcp"});
    let container = json!({"ports": [port, port], "docker": {
        "hostname": "box", "dns_servers": ["203.0.113.1"], "dns_search_domains": ["test"], "shared_memory": 3,
        "extra_hosts": [{"name": "db", "address": "203.0.113.2"}],
        "sysctls": {"net.core.somaxconn": "9", "kernel.shmmax": "7", "kernel.domainname": "d"},
    }});
    let task = json!({"network_mode": "awsvpc", "pid_mode": "task", "ipc_mode": "task", "memory": 64, "public": true});
    let joined = format!("container:{}", name(pause::NAME));
    let expected = json!({
        "CpuShares": 2, "Memory": 64 * MIB, "NetworkMode": joined, "PidMode": joined, "IpcMode": joined,
        "Sysctls": {"kernel.domainname": "d"},
    });
    let member = map(OsType::Linux, task.clone(), container.clone()).unwrap();
    assert_eq!(member["HostConfig"], expected);
    assert!(member["Hostname"].is_null() && member["ExposedPorts"].is_null());

    let pause = |task| {
        json!(request(&pause::context(&context(task, container.clone())), &facts(OsType::Linux)).unwrap())
    };
    let expected = json!({
        "CpuShares": 1024, "NetworkMode": "bridge", "IpcMode": "shareable", "ShmSize": 3 * MIB,
        "PortBindings": {"80/tcp": [{"HostPort": "39000-39003"}]},
        "Dns": ["203.0.113.1"], "DnsSearch": ["test"], "ExtraHosts": ["db:203.0.113.2"],
        "Sysctls": {"net.core.somaxconn": "9", "kernel.shmmax": "7"},
        "CapDrop": ["ALL"], "ReadonlyRootfs": true, "SecurityOpt": ["no-new-privileges"],
        "LogConfig": {"Type": "none"},
    });
    assert_eq!((&pause(task.clone())["HostConfig"], &pause(task)["Hostname"]), (&expected, &json!("box")));
    assert!(pause(json!({"network_mode": "awsvpc"}))["HostConfig"]["PortBindings"].is_null());
    let host = &pause(json!({"pid_mode": "task"}))["HostConfig"];
    assert!(host["NetworkMode"] == "none" && host["PortBindings"].is_null() && host["Sysctls"].is_null());
}

#[test]
fn a_container_gets_exactly_its_own_gpus() {
    let mut context = context(json!({}), json!({"gpus": 2}));
    assert!(matches!(request(&context, &facts(OsType::Linux)), Err(Error::Unsupported(_))));
    context.injected.gpus = vec!["GPU-a".to_owned(), "GPU-c".to_owned()];
    let body = json!(request(&context, &facts(OsType::Linux)).unwrap());
    let expected = json!([{"DeviceIDs": ["GPU-a", "GPU-c"], "Capabilities": [["gpu"]]}]);
    assert_eq!(body["HostConfig"]["DeviceRequests"], expected);
}

#[test]
fn what_is_injected_wins_and_is_never_quoted() {
    let log = json!({"driver": "splunk", "options": {"splunk-token": "plain"}});
    let mut context = context(json!({}), json!({"environment": {"KEY": "plain"}, "log": log}));
    context.injected.environment.insert("KEY".to_owned(), "hidden".to_owned());
    context.injected.log_options.insert("splunk-token".to_owned(), "hidden".to_owned());
    let body = json!(request(&context, &facts(OsType::Linux)).unwrap());
    assert_eq!(body["Env"][3], "KEY=hidden");
    assert_eq!(body["HostConfig"]["LogConfig"]["Config"], json!({"splunk-token": "hidden"}));
    context.injected.environment.insert("KEY".to_owned(), "hidden\0".to_owned());
    let error = request(&context, &facts(OsType::Linux)).unwrap_err().to_string();
    assert!(error.contains("KEY") && !error.contains("hidden"), "{error}");
}
