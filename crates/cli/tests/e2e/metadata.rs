//! The task metadata endpoint.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use stowline_testkit::{busybox_image, engine, free_port, wait_for, wait_for_some};

use crate::awsvpc::{detail, fargate, public_network};
use crate::harness::{Cluster, Home, exchange, merged, pluck, shell, text};

const VARIABLE: &str = "ECS_CONTAINER_METADATA_URI_V4";

/// Splits a URL into its address and its path.
fn split(url: &str) -> (&str, &str) {
    let rest = url.strip_prefix("http://").unwrap();
    rest.split_at(rest.find('/').unwrap())
}

fn get(url: &str) -> Option<(u16, Value)> {
    let (address, path) = split(url);
    let (status, body) =
        exchange(address, &http::Request::get(path).body(()).unwrap().into_parts().0, b"").ok()?;
    Some((status, serde_json::from_str(&body).unwrap()))
}

#[track_caller]
fn document(url: &str) -> Value {
    let (status, document) = get(url).unwrap();
    assert_eq!(status, 200, "{document}");
    document
}

fn url_of(container: &Value) -> Option<String> {
    let variables = engine::inspect(text(&container["runtimeId"])).unwrap()["Config"]["Env"].take();
    variables
        .as_array()?
        .iter()
        .find_map(|variable| Some(text(variable).strip_prefix(VARIABLE)?[1..].to_owned()))
}

/// Launches a host process that writes down its metadata URL, and returns that URL.
fn host_process(cluster: &Cluster, name: &str) -> String {
    let path = cluster.home.path(name);
    let script = format!("echo ${VARIABLE} > {path}; exec sleep 1000");
    cluster.launch(&[shell(name, "stowline://host", &script, json!({}))]);
    wait_for_some("its URL", || Some(std::fs::read_to_string(&path).ok()?.strip_suffix('\n')?.to_owned()))
}

#[test]
fn a_container_reads_its_metadata_at_once_and_after_a_restart_of_the_agent_without_the_server() {
    let Some(image) = busybox_image() else { return };
    let mut cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &["--attribute", "ecs.availability-zone=lab-1a"]);
    let script = format!("wget -Y off -qO /tmp/index.html ${VARIABLE} && exec httpd -fp 80 -h /tmp");
    let log = json!({"logDriver": "awslogs", "options": {
        "awslogs-group": "app", "awslogs-region": "us-east-1", "awslogs-stream-prefix": "ecs", "awslogs-create-group": "true",
    }});
    let more = json!({
        "portMappings": [{"containerPort": 80}], "logConfiguration": log,
        "environment": [{"name": "PASSWORD", "value": "hunter2"}],
    });
    let members = [shell("app", image, &script, more), shell("other", image, "sleep 1000", json!({}))];
    let service = json!({
        "serviceName": "web", "taskDefinition": cluster.register(&members, fargate()), "desiredCount": 1, "launchType": "FARGATE",
    });
    cluster.call("CreateService", merged(service, public_network()));
    let arn = wait_for_some("a task", || {
        cluster.call("ListTasks", json!({}))["taskArns"][0].as_str().map(str::to_owned)
    });
    let task = cluster.task_is(&arn, "RUNNING");
    let app = &task["containers"][0];
    let port = &app["networkBindings"][0]["hostPort"];
    let (_, own) = wait_for_some("what it read", || get(&format!("http://127.0.0.1:{port}/")));
    assert_eq!((&own["DockerId"], &own["ContainerARN"]), (&app["runtimeId"], &app["containerArn"]));
    assert_eq!((text(&own["KnownStatus"]), &own["Ports"][0]["HostPort"]), ("RUNNING", port));
    assert_eq!(own["Networks"][0]["IPv4Addresses"], json!([detail(&task, "privateIPv4Address")]));
    assert_eq!(own["Labels"]["com.amazonaws.ecs.task-arn"], arn);
    assert_eq!(own["LogOptions"]["awslogs-stream"], format!("ecs/app/{}", arn.rsplit('/').next().unwrap()));

    let [url, other] = [0, 1].map(|index| url_of(&task["containers"][index]).unwrap());
    assert_eq!(document(&other)["Name"], "other");
    let whole = document(&format!("{url}/taskWithTags"));
    for (member, expected) in [
        ("TaskARN", json!(arn)),
        ("Cluster", task["clusterArn"].clone()),
        ("Revision", json!("1")),
        ("ServiceName", json!("web")),
        ("LaunchType", json!("FARGATE")),
        ("AvailabilityZone", json!("lab-1a")),
        ("Limits", json!({"CPU": 0.5, "Memory": 1024})),
    ] {
        assert_eq!(whole[member], expected, "{member}");
    }
    assert!(!whole.to_string().contains("hunter2") && !whole.to_string().contains(split(&other).1));
    let all = document(&format!("{url}/task/stats"));
    for id in pluck(&task["containers"], "runtimeId").as_array().unwrap() {
        let sample = &all[text(id)];
        assert!(
            sample["memory_stats"]["usage"].as_u64() > Some(0) && sample["networks"]["eth0"].is_object(),
            "{all}"
        );
    }
    wait_for("a second sample", || document(&format!("{url}/stats"))["network_rate_stats"].is_object());

    let before = document(&format!("{url}/task"));
    cluster.server.kill();
    agent.kill();
    // Another program has the port at first.
    let squatter = wait_for_some("the port", || TcpListener::bind(split(&url).0).ok());
    let agent = cluster.home.agent(&cluster.url(), "node", &["--attribute", "ecs.availability-zone=lab-1a"]);
    agent.wait_to_print("cannot serve task metadata at");
    drop(squatter);
    wait_for("the same answer", || get(&format!("{url}/task")) == Some((200, before.clone())));
    assert_eq!(document(&url.replace("/v4/", "/v3/"))["Name"], "app");
    assert_eq!(document(&format!("{url}/taskWithTags"))["Errors"][0]["ErrorField"], "TaskTags");
}

#[test]
fn tags_and_the_zone_follow_the_api_and_outlast_the_server() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (_agent, node) = cluster.agent("node", &["--allow-host-processes"]);
    let tags = |value: &str| json!([{"key": "team", "value": value}]);
    cluster.call("TagResource", json!({"resourceArn": node, "tags": tags("nodes")}));
    let path = cluster.home.path("url");
    let script = format!("echo ${VARIABLE} > {path}; exec sleep 1000");
    let definition = cluster.register(&[shell("app", "stowline://host", &script, json!({}))], json!({}));
    let run = cluster.call("RunTask", json!({"taskDefinition": definition, "tags": tags("red")}));
    let task = &run["tasks"][0]["taskArn"];
    let url = wait_for_some("its URL", || {
        Some(std::fs::read_to_string(&path).ok()?.strip_suffix('\n')?.to_owned())
    });
    let shown = || {
        let whole = document(&format!("{url}/taskWithTags"));
        json!(["TaskTags", "ContainerInstanceTags", "AvailabilityZone", "Errors"].map(|name| &whole[name]))
    };
    assert_eq!(shown(), json!([{"team": "red"}, {"team": "nodes"}, "", null]));

    cluster.call("TagResource", json!({"resourceArn": task, "tags": tags("blue")}));
    cluster.call("UntagResource", json!({"resourceArn": node, "tagKeys": ["team"]}));
    let zone = json!({"name": "ecs.availability-zone", "value": "lab-1b", "targetId": node});
    cluster.call("PutAttributes", json!({"attributes": [zone]}));
    let changed = json!([{"team": "blue"}, null, "lab-1b", null]);
    wait_for("the changes", || shown() == changed);
    cluster.server.kill();
    assert_eq!(shown(), changed);

    cluster.restart();
    cluster.call("UntagResource", json!({"resourceArn": task, "tagKeys": ["team"]}));
    wait_for("the next link's state", || shown() == json!([null, null, "lab-1b", null]));
}

#[test]
fn each_network_mode_gets_an_address_that_it_reaches() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["up"]);
    let runs = [("bridge", 0), ("host", 0), ("none", 3)].map(|(mode, code)| {
        let script = format!(
            r#"test -n "${VARIABLE}" || exit 3; wget -Y off -qO- ${VARIABLE} | grep '"NetworkMode":"{mode}"'"#
        );
        (
            cluster.run(
                &cluster.register(&[shell("app", image, &script, json!({}))], json!({"networkMode": mode})),
            ),
            code,
        )
    });
    for (arn, code) in runs {
        assert_eq!(cluster.task_is(&arn, "STOPPED")["containers"][0]["exitCode"], code);
    }
}

#[test]
fn wrong_paths_floods_and_idle_connections_are_turned_away() {
    let mut home = Home::without_docker();
    home.set(("ECS_TASK_METADATA_RPS_LIMIT", "1,5"));
    let cluster = Cluster::start(home, &["up", "--allow-host-processes"]);
    let [url, other] = ["a", "b"].map(|name| host_process(&cluster, name));
    let (address, path) = split(&url);
    assert_eq!(document(&format!("{url}/stats")), json!({}));
    for wrong in [&url[..url.len() - 1], &format!("{url}/nothing"), &format!("http://{address}/v4/")] {
        let (status, body) = get(wrong).unwrap();
        assert!(status == 404 && body.is_string());
    }
    let post = http::Request::post(path).body(()).unwrap().into_parts().0;
    assert_eq!(exchange(address, &post, b"").unwrap().0, 405);
    wait_for("the limit", || get(&url).unwrap().0 == 429);
    assert_eq!(document(&other)["Name"], "b");

    let mut long = TcpStream::connect(address).unwrap();
    let _ = write!(long, "GET {path} HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(1 << 17));
    let mut answer = String::new();
    let _ = long.read_to_string(&mut answer);
    assert!(answer.is_empty() || answer.starts_with("HTTP/1.1 431"), "{answer}");

    let idle: Vec<_> = (0..64).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_eq!(get(&other), None);
    drop(idle);
    wait_for("room", || get(&other).is_some());
}

#[test]
fn a_task_runs_without_the_endpoint_if_its_port_is_taken_and_the_agent_says_so() {
    let port = free_port();
    let taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let flags = ["up", "--allow-host-processes", "--task-metadata-port", &port.to_string()];
    let cluster = Cluster::start(Home::without_docker(), &flags);
    assert_eq!(host_process(&cluster, "a"), "");
    cluster.server.wait_to_print(&format!("without {VARIABLE}: cannot listen on 127.0.0.1:{port}"));
    drop(taken);
    assert_eq!(split(&host_process(&cluster, "b")).0, format!("127.0.0.1:{port}"));
}
