//! A task gets the processor time, ports and limits that its definition says.

mod api_level;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stowline_testkit::{busybox_image, engine, free_port, http_get, skip, wait_for};

use crate::awsvpc::{network, public_network};
use crate::harness::{Cluster, Home, after, merged, shell, text, toolbox};
use crate::ordering::probed_early;

/// Only root can make cgroups, and kill what runs in a container.
fn as_root() -> bool {
    let is_root = fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Uid:\t0\t"));
    if !is_root {
        skip("it needs root");
    }
    is_root
}

fn runtime_ids(cluster: &Cluster, arn: &str) -> Vec<String> {
    let task = cluster.task_is(arn, "RUNNING");
    task["containers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|container| text(&container["runtimeId"]).to_owned())
        .collect()
}

fn nanoseconds_used(containers: &[String]) -> f64 {
    let used = |id: &String| {
        let (_, sample) =
            engine::request("GET", &format!("/containers/{id}/stats?stream=0&one-shot=1"), None);
        sample["cpu_stats"]["cpu_usage"]["total_usage"].as_f64().unwrap()
    };
    containers.iter().map(used).sum()
}

#[test]
fn tasks_share_a_busy_processor_in_proportion_to_their_cpu() {
    let Some(image) = busybox_image().filter(|_| as_root()) else { return };
    for has_cgroups in ["true", "false"] {
        let mut home = Home::new();
        home.set(("ECS_ENABLE_TASK_CPU_MEM_LIMIT", has_cgroups));
        let cluster = Cluster::start(home, &["up"]);
        let busy = |name, cpu: u32| {
            shell(name, image, "exec taskset 1 sh -c 'while :; do :; done'", json!({"cpu": cpu}))
        };
        let tasks = [
            cluster.register(&[busy("a", 0)], json!({"cpu": "1024"})),
            cluster.register(&[busy("a", 128)], json!({})),
            cluster.register(&[busy("a", 64), busy("b", 64)], json!({"memory": "256"})),
        ];
        let tasks = tasks.map(|definition| cluster.run(&definition)).map(|arn| runtime_ids(&cluster, &arn));
        let sample = || tasks.each_ref().map(|containers| nanoseconds_used(containers));
        let (before, mut used) = (sample(), [0.0; 3]);
        wait_for("three seconds of work", || {
            let now = sample();
            used = [0, 1, 2].map(|task| now[task] - before[task]);
            used.iter().sum::<f64>() > 3e9
        });
        assert!(
            used[1..].iter().all(|small| (4.0..16.0).contains(&(used[0] / small))),
            "{has_cgroups}: {used:?}"
        );
    }
}

fn reported(task: &Value) -> BTreeSet<(String, u64)> {
    let all = task["containers"].as_array().unwrap().iter();
    let all = all.flat_map(|container| container["networkBindings"].as_array().unwrap());
    all.map(|binding| (text(&binding["bindIP"]).to_owned(), binding["hostPort"].as_u64().unwrap())).collect()
}

/// Returns what the engine has bound for all of a task's containers, the pause container too.
fn bound(arn: &str) -> BTreeSet<(String, u64)> {
    let mut all = BTreeSet::new();
    for id in engine::containers(&format!("com.amazonaws.ecs.task-arn={arn}")) {
        let ports = engine::inspect(&id).unwrap()["NetworkSettings"]["Ports"].take();
        let ports =
            ports.as_object().into_iter().flatten().filter_map(|(_, bindings)| bindings.as_array()).flatten();
        all.extend(ports.map(|binding| {
            (text(&binding["HostIp"]).to_owned(), text(&binding["HostPort"]).parse().unwrap())
        }));
    }
    all
}

fn server(more: Value) -> Value {
    toolbox("web", &["serve", "8080"], merged(json!({"portMappings": [{"containerPort": 8080}]}), more))
}

fn run_awsvpc(cluster: &Cluster, container: Value, network: Value) -> String {
    let definition = cluster.register(&[container], json!({"networkMode": "awsvpc"}));
    text(&cluster.call("RunTask", merged(json!({"taskDefinition": definition}), network))["tasks"][0]["taskArn"]).to_owned()
}

#[test]
fn dynamic_ports_come_from_the_range_and_avoid_those_that_are_reserved_or_promised() {
    let Some(_) = busybox_image() else { return };
    for (mut home, has_docker) in [(Home::new(), true), (Home::without_docker(), false)] {
        let first = u64::from(free_port());
        home.set(("ECS_DYNAMIC_HOST_PORT_RANGE", &format!("{first}-{}", first + 4)));
        home.set(("ECS_RESERVED_PORTS", &format!("[{first}]")));
        let cluster = Cluster::start(home, &["up"]);
        let fixed = json!({"portMappings": [{"containerPort": 8080, "hostPort": first + 2}]});
        let gate = toolbox("gate", &["pause"], json!({"essential": false}));
        let waiting = cluster.launch(&[gate, server(merged(fixed, after("gate", "COMPLETE")))]);
        cluster.task_when(&waiting, |task| task["containers"][0]["lastStatus"] == "RUNNING");

        let bridged = || cluster.launch(&[server(json!({}))]);
        let arns = [
            bridged(),
            bridged(),
            if has_docker { run_awsvpc(&cluster, server(json!({})), public_network()) } else { bridged() },
        ];
        let ports = arns.iter().flat_map(|arn| reported(&cluster.task_is(arn, "RUNNING")));
        let ports = BTreeSet::from_iter(ports.map(|(_, port)| port));
        assert_eq!(ports, [1, 3, 4].map(|offset| first + offset).into());
        wait_for("each server", || ports.iter().all(|&port| http_get(port as u16).is_some()));
    }
}

#[test]
fn an_awsvpc_port_stays_private_and_every_binding_that_is_made_is_reported() {
    let Some(_) = busybox_image() else { return };
    for excludes_ipv6 in ["true", "false"] {
        let mut home = Home::new();
        home.set(("ECS_EXCLUDE_IPV6_PORTBINDING", excludes_ipv6));
        let cluster = Cluster::start(home, &["up"]);
        let private = run_awsvpc(&cluster, server(json!({})), network());
        let in_feed = json!({"dockerLabels": {"prometheus.io/port": "8080"}});
        let published = [
            run_awsvpc(&cluster, server(in_feed), network()),
            run_awsvpc(&cluster, server(json!({})), public_network()),
            cluster.launch(&[server(json!({}))]),
        ];
        assert_eq!((reported(&cluster.task_is(&private, "RUNNING")), bound(&private)), Default::default());
        for arn in published {
            let reported = reported(&cluster.task_is(&arn, "RUNNING"));
            assert_eq!(reported, bound(&arn));
            assert!(reported.len() == 1 || (reported.len() == 2 && excludes_ipv6 == "false"), "{reported:?}");
        }
    }
}

#[test]
fn a_health_check_that_hangs_leaves_no_zombie_and_runs_no_further_command() {
    let Some(image) = busybox_image().filter(|_| as_root()) else { return };
    let cluster = Cluster::start(Home::new(), &["up"]);
    let lines = [
        "sleep 999 || touch /tmp/went-on",
        "sleep 999 | (cat; true) | cat; true",
        "while :; do sh -c 'sleep 999; true'; done",
        "sleep 999 & echo $(sleep 999; true) & wait",
    ];
    let arns = lines.map(|line| {
        let check = json!({"healthCheck": {"command": ["CMD-SHELL", line], "timeout": 2, "interval": 300}});
        cluster.launch(&[shell("app", image, "exec /bin/sleep 999", probed_early(check))])
    });
    for (arn, line) in arns.iter().zip(lines) {
        let id = &runtime_ids(&cluster, arn)[0];
        wait_for("a timeout", || {
            cluster.timeline(arn)[0]["healthOutput"].to_string().contains("exceeded timeout")
        });
        let pid = engine::inspect(id).unwrap()["State"]["Pid"].take();
        assert_eq!(fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap(), "", "{line}");
        assert!(!Path::new(&format!("/proc/{pid}/root/tmp/went-on")).exists());
    }
}
