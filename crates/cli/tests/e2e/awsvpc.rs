//! Tasks with a network of their own, and what else a node attaches to a task: GPUs and EFS volumes.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use stowline_testkit::{busybox_image, docker_available, engine, http_get, wait_for, wait_for_some};

use crate::harness::{Cluster, Home, after, exchange, merged, pluck, shell, text, toolbox};
use crate::ordering::probed_early;

pub(crate) fn network() -> Value {
    json!({"networkConfiguration": {"awsvpcConfiguration": {"subnets": ["subnet-a"], "securityGroups": ["sg-a"]}}})
}

pub(crate) fn public_network() -> Value {
    let mut network = network();
    network["networkConfiguration"]["awsvpcConfiguration"]["assignPublicIp"] = "ENABLED".into();
    network
}

pub(crate) fn fargate() -> Value {
    json!({"networkMode": "awsvpc", "requiresCompatibilities": ["FARGATE"], "cpu": "512", "memory": "1024"})
}

pub(crate) fn detail<'a>(task: &'a Value, name: &str) -> &'a str {
    let details = task["attachments"][0]["details"].as_array().unwrap();
    text(&details.iter().find(|detail| detail["name"] == name).unwrap()["value"])
}

fn run_task(cluster: &Cluster, containers: &[Value]) -> Value {
    let definition = cluster.register(containers, json!({"networkMode": "awsvpc"}));
    cluster.call("RunTask", merged(json!({"taskDefinition": definition}), network()))
}

fn launch(cluster: &Cluster, containers: &[Value]) -> String {
    text(&run_task(cluster, containers)["tasks"][0]["taskArn"]).to_owned()
}

fn containers(arn: &str) -> Vec<Value> {
    let ids = engine::containers(&format!("com.amazonaws.ecs.task-arn={arn}"));
    ids.iter().filter_map(|id| engine::inspect(id)).collect()
}

#[track_caller]
fn pause(arn: &str) -> Value {
    let mut found = containers(arn);
    found.retain(|container| text(&container["Name"]).contains("-internalecspause-"));
    assert_eq!(found.len(), 1);
    found.remove(0)
}

#[test]
fn two_copies_of_a_fargate_service_use_one_port_on_one_node() {
    let Some(image) = busybox_image() else { return };
    let cluster =
        Cluster::start(Home::new(), &["server", "--settle-time", "0s", "--deactivation-delay", "0s"]);
    let (mut agent, _) = cluster.agent("node", &[]);
    let labels = json!({"traefik.enable": "true", "prometheus.io/port": "8080"});
    let web = json!({"portMappings": [{"containerPort": 8080}], "dockerLabels": labels});
    let call = "until wget -Y off -qO /dev/null http://localhost:8080/; do sleep 0.1; done";
    let members = [
        shell(
            "web",
            image,
            "hostname -i > /tmp/index.html; trap exit TERM; httpd -fp 8080 -h /tmp & wait",
            web,
        ),
        shell("sidecar", image, call, json!({"essential": false})),
    ];
    let definition = cluster.register(&members, fargate());
    let service = json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 2, "launchType": "FARGATE"});
    cluster.call("CreateService", merged(service, network()));
    let arns: [String; 2] = wait_for_some("two tasks", || {
        serde_json::from_value(cluster.call("ListTasks", json!({}))["taskArns"].take()).ok()
    });
    let is_up = |task: &Value| task["lastStatus"] == "RUNNING" && task["containers"][1]["exitCode"] == 0;
    let ports = arns.each_ref().map(|arn| {
        let task = cluster.task_when(arn, is_up);
        let (attachment, address) = (&task["attachments"][0], detail(&task, "privateIPv4Address"));
        assert_eq!(
            (text(&attachment["type"]), text(&attachment["status"])),
            ("ElasticNetworkInterface", "ATTACHED")
        );
        assert_eq!(detail(&task, "subnetId"), "subnet-a");
        assert_eq!(detail(&task, "privateDnsName"), format!("ip-{}.ec2.internal", address.replace('.', "-")));
        assert_eq!(
            detail(&task, "macAddress"),
            pause(arn)["NetworkSettings"]["Networks"]["bridge"]["MacAddress"]
        );
        let interfaces = json!([{"attachmentId": attachment["id"], "privateIpv4Address": address}]);
        assert_eq!(pluck(&task["containers"], "networkInterfaces"), json!([interfaces, interfaces]));
        let binding = &task["containers"][0]["networkBindings"][0];
        assert_eq!(binding["containerPort"], 8080);
        let port = u16::try_from(binding["hostPort"].as_u64().unwrap()).unwrap();
        assert_eq!(http_get(port).unwrap().trim(), address);
        port
    });
    assert_ne!(ports[0], ports[1]);

    let token = cluster.home.ok(&["feed", "token"]);
    for feed in ["traefik", "prometheus"] {
        let request = http::Request::get(format!("/feeds/default/{feed}?token={}", token.trim()));
        let head = request.body(()).unwrap().into_parts().0;
        wait_for(feed, || {
            let (_, document) = exchange(&cluster.address, &head, b"").unwrap();
            ports.iter().all(|port| document.contains(&format!(":{port}\"")))
        });
    }

    let before = arns.each_ref().map(|arn| cluster.task(arn));
    agent.kill();
    cluster.wait_until_connected("node", false);
    let (mut agent, _) = cluster.agent("node", &[]);
    cluster.call("UpdateService", json!({"service": "web", "desiredCount": 0}));
    for (arn, before) in arns.iter().zip(before) {
        let task = cluster.task_is(arn, "STOPPED");
        assert_eq!(task["stopCode"], "ServiceSchedulerInitiated");
        assert_eq!(
            task["attachments"][0],
            merged(before["attachments"][0].clone(), json!({"status": "DELETED"}))
        );
        wait_for("the pause container to stop", || pause(arn)["State"]["Running"] == false);
    }
    agent.kill();
    cluster.wait_until_connected("node", false);
    let _agent = cluster.agent("node", &["--cleanup-wait", "0s"]);
    wait_for("the removal", || arns.iter().all(|arn| containers(arn).is_empty()));
}

#[test]
fn an_agent_that_is_killed_at_each_step_of_a_start_leaves_one_pause_container() {
    if !docker_available() {
        return;
    }
    let cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &[]);
    let check = probed_early(json!({"healthCheck": {"command": ["CMD", "probe", "80"]}}));
    let arn = launch(
        &cluster,
        &[toolbox("web", &["serve", "80"], json!({})), toolbox("client", &["pause"], check)],
    );
    let running =
        |all: Vec<Value>| all.iter().filter(|container| container["State"]["Running"] == true).count();
    for (made, started) in [(1, 0), (1, 1), (2, 1), (3, 2)] {
        wait_for("the next step", || containers(&arn).len() >= made && running(containers(&arn)) >= started);
        agent.kill();
        cluster.wait_until_connected("node", false);
        (agent, _) = cluster.agent("node", &[]);
    }
    let task =
        cluster.task_when(&arn, |task| task["healthStatus"] == "HEALTHY" && task["lastStatus"] == "RUNNING");
    assert_eq!(
        detail(&task, "privateIPv4Address"),
        pause(&arn)["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
    );
    assert_eq!(containers(&arn).len(), 3);
}

#[test]
fn the_end_of_the_pause_container_stops_its_task_even_while_the_agent_is_down() {
    if !docker_available() {
        return;
    }
    let cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &[]);
    let arns = [(); 2].map(|()| launch(&cluster, &[toolbox("app", &["pause"], json!({}))]));
    arns.iter().for_each(|arn| drop(cluster.task_is(arn, "RUNNING")));
    let reason = |arn| text(&cluster.task_is(arn, "STOPPED")["stoppedReason"]).to_owned();
    engine::kill(text(&pause(&arns[0])["Id"]));
    assert_eq!(
        reason(&arns[0]),
        "The pause container, which holds the task's namespaces, exited with code 137"
    );

    agent.kill();
    cluster.wait_until_connected("node", false);
    engine::remove(text(&pause(&arns[1])["Id"]));
    let _agent = cluster.agent("node", &[]);
    assert!(reason(&arns[1]).ends_with("namespaces, was removed"));
    assert_eq!(containers(&arns[1]).len(), 1);
}

#[test]
fn a_node_without_docker_takes_no_awsvpc_task_and_a_simulated_one_gives_each_an_address() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    let app = [toolbox("app", &["pause"], json!({}))];
    let failure = run_task(&cluster, &app)["failures"][0].take();
    assert!(failure["reason"] == "ATTRIBUTE" && text(&failure["detail"]).contains("awsvpc"), "{failure}");

    let _nodes = cluster.simulate(json!([{}]));
    let tasks = [(); 2].map(|()| cluster.task_is(&launch(&cluster, &app), "RUNNING"));
    let addresses = BTreeSet::from(tasks.each_ref().map(|task| detail(task, "privateIPv4Address")));
    assert!(
        addresses.len() == 2 && addresses.iter().all(|address| address.starts_with("10.")),
        "{addresses:?}"
    );
}

/// A script stands in for the driver, so no container can start with these GPUs.
#[test]
fn each_task_keeps_its_own_gpus_across_an_agent_restart() {
    let Some(image) = busybox_image() else { return };
    let mut home = Home::new();
    let program = home.file("nvidia-smi", "#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n");
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    home.set(("PATH", &home.path("")));
    home.set(("ECS_ENABLE_GPU_SUPPORT", "true"));
    let cluster = Cluster::start(home, &["server"]);
    let (mut agent, _) = cluster.agent("node", &[]);
    let launch = |count: &str| {
        let wants = json!({"resourceRequirements": [{"type": "GPU", "value": count}]});
        let app = shell("app", image, "true", merged(wants, after("gate", "COMPLETE")));
        let gate = toolbox("gate", &["pause"], json!({"essential": false}));
        let arn = cluster.run(&cluster.register(&[app, gate], json!({"networkMode": "none"})));
        let task = cluster.task_when(&arn, |task| task["containers"][1]["lastStatus"] == "RUNNING");
        (arn, task["containers"][0]["gpuIds"].clone(), text(&task["containers"][1]["runtimeId"]).to_owned())
    };
    let (first, ids, gate) = launch("2");
    assert_eq!(ids, json!(["GPU-a", "GPU-b"]));
    agent.kill();
    cluster.wait_until_connected("node", false);
    let _agent = cluster.agent("node", &[]);
    assert_eq!(launch("1").1, json!(["GPU-c"]));

    engine::kill(&gate);
    let task = cluster.task_is(&first, "STOPPED");
    let created = engine::inspect(text(&task["containers"][0]["runtimeId"])).unwrap();
    assert_eq!(created["HostConfig"]["DeviceRequests"][0]["DeviceIDs"], ids);
    assert_eq!(launch("1").1, json!(["GPU-a"]));
}

#[test]
fn an_efs_volume_is_the_directory_that_the_agent_was_given() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    fs::create_dir_all(cluster.home.path("efs/team")).unwrap();
    cluster.home.file("efs/team/code", "7");
    let _agent = cluster.agent("node", &["--efs", &format!("fs-0123abcd={}", cluster.home.path("efs"))]);
    let run = |file_system: &str, root: &str| {
        let mount =
            json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data", "readOnly": true}]});
        let app = shell("app", image, "touch /data/new || exit $(cat /data/code)", mount);
        let efs = json!({"fileSystemId": file_system, "rootDirectory": root});
        let volumes =
            json!({"networkMode": "none", "volumes": [{"name": "data", "efsVolumeConfiguration": efs}]});
        cluster.task_is(&cluster.run(&cluster.register(&[app], volumes)), "STOPPED")
    };
    assert_eq!(run("fs-0123abcd", "/team")["containers"][0]["exitCode"], 7);
    for (file_system, root, words) in [
        ("fs-99999999", "/", "start its agent with --efs fs-99999999=PATH"),
        ("fs-0123abcd", "/team/../..", "may not hold .."),
        ("fs-0123abcd", "/absent", "efs/absent for EFS volume data: No such file"),
    ] {
        let task = run(file_system, root);
        assert!(
            task["stopCode"] == "TaskFailedToStart" && text(&task["stoppedReason"]).contains(words),
            "{task:#}"
        );
    }
}
