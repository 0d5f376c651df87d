//! A broken node is noticed, shown everywhere, and avoided.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowline_testkit::{EngineRelay, busybox_image, engine, wait_for, wait_for_some};

use crate::console::page;
use crate::harness::{Cluster, Home, pluck, shell, text, toolbox};
use crate::monitoring::metric;

#[track_caller]
pub(crate) fn assert_says(said: &str, words: &[&str]) {
    assert!(words.iter().all(|words| said.contains(words)), "{words:?} should be in:\n{said}");
}

pub(crate) fn server(home: Home, lost_after: &str) -> Cluster {
    Cluster::start(
        home,
        &["server", "--lost-after", lost_after, "--settle-time", "0s", "--deactivation-delay", "0s"],
    )
}

fn listed() -> Value {
    json!({"portMappings": [{"containerPort": 8080}], "dockerLabels": {"traefik.enable": "true"}, "stopTimeout": 2})
}

/// Makes the service `web`, with a task on each of two nodes, and waits until it is steady.
fn create_web(cluster: &Cluster, container: Value) {
    let request = json!({
        "serviceName": "web", "taskDefinition": cluster.register(&[container], json!({})), "desiredCount": 2,
        "placementStrategy": [{"type": "spread", "field": "instanceId"}],
    });
    cluster.call("CreateService", request);
    wait_until_steady(cluster);
}

pub(crate) fn wait_until_steady(cluster: &Cluster) {
    wait_for("a steady service", || cluster.home.ok(&["services"]).contains("STEADY"));
}

pub(crate) fn tasks_on(cluster: &Cluster, node: &str) -> Vec<String> {
    serde_json::from_value(cluster.call("ListTasks", json!({"containerInstance": node}))["taskArns"].take())
        .unwrap()
}

fn health(cluster: &Cluster, node: &str) -> Value {
    let request = json!({"containerInstances": [node], "include": ["CONTAINER_INSTANCE_HEALTH"]});
    cluster.call("DescribeContainerInstances", request)["containerInstances"][0]["healthStatus"].take()
}

fn wait_for_health(cluster: &Cluster, node: &str, status: &str) -> Value {
    wait_for_some(status, || Some(health(cluster, node)).filter(|found| found["overallStatus"] == status))
}

fn feed(cluster: &Cluster) -> String {
    cluster.call("Stowline_V1.DescribeFeeds", json!({}))["traefik"].to_string()
}

/// Returns the end of the task's address in the feed.
fn port_of(cluster: &Cluster, task: &str) -> String {
    format!(":{}\"", cluster.task(task)["containers"][0]["networkBindings"][0]["hostPort"])
}

/// Asserts that the service shows as degraded. `state` is what is said of the task's node.
#[track_caller]
fn assert_degraded(cluster: &Cluster, task: &str, state: &str) {
    let says = |arguments: &[&str], words: &[&str]| assert_says(&cluster.home.run(arguments).out, words);
    says(&["why", task], &["Blocked: ", state]);
    says(&["why", "web"], &["Degraded: It has 1 task on a node that is away.", state]);
    says(&["services"], &["DEGRADED"]);
    says(&["services", "show", "web"], &["DEGRADED", state]);
    says(&["status"], &["1 not steady", "DEGRADED"]);
    says(&["doctor"], &["1 not steady: web (has 1 task on a node that is away)"]);
    assert!(!cluster.home.ok(&["why", task]).contains("healthy"));
    let described = cluster.task(task);
    assert_eq!([&described["healthStatus"], &described["containers"][0]["healthStatus"]], ["UNKNOWN"; 2]);
    for (state, count) in [("degraded", 1.0), ("steady", 0.0)] {
        assert_eq!(gauge(cluster, "services", state), count);
    }
    for path in ["", "/services", "/services/web"] {
        let page = page(cluster, path);
        assert!(
            page.contains(">Degraded<") && !page.contains(">Steady<") && !page.contains("All steady"),
            "{page}"
        );
    }
    let page = page(cluster, &format!("/tasks/{}", task.rsplit('/').next().unwrap()));
    assert!(page.contains(state) && !page.contains("badge good\">Healthy"), "{page}");
}

fn gauge(cluster: &Cluster, name: &str, state: &str) -> f64 {
    metric(cluster, &format!("stowline_{name}{{cluster=\"default\",state=\"{state}\"}}")).unwrap()
}

#[track_caller]
fn assert_impaired(cluster: &Cluster, node: &str, reason: &str) {
    let says = |arguments: &[&str], words: &[&str]| assert_says(&cluster.home.run(arguments).out, words);
    says(&["nodes"], &["IMPAIRED", reason]);
    says(&["nodes", "show", "sick"], &["IMPAIRED", reason]);
    says(&["why", "sick"], &["Blocked: Node sick is impaired", reason]);
    says(&["status"], &["2 (1 impaired)", reason]);
    says(&["doctor"], &["1 of 2 impaired: sick", reason]);
    for (status, shown, hidden) in [("impaired", "sick", "well"), ("active", "well", "sick")] {
        for list in [
            cluster.home.ok(&["nodes", "--status", status]),
            page(cluster, &format!("/nodes?state={status}")),
        ] {
            assert!(list.contains(shown) && !list.contains(hidden), "{list}");
        }
    }
    assert_eq!([gauge(cluster, "nodes", "impaired"), gauge(cluster, "nodes", "active")], [1.0; 2]);
    assert_says(&page(cluster, ""), &["1 impaired", "Impaired nodes"]);
    assert_says(
        &page(cluster, &format!("/nodes/{}", node.rsplit('/').next().unwrap())),
        &[">Impaired<", "is impaired"],
    );
}

fn assert_impairment_is_shown_everywhere(take_away: fn(&EngineRelay)) {
    let Some(image) = busybox_image() else { return };
    let (mut cluster, relay) = (server(Home::new(), "1h"), EngineRelay::start());
    let ((_sick, sick), (_well, well)) =
        (cluster.agent_on(&relay.address(), "sick", &[]), cluster.agent("well", &[]));
    let mut container = shell("app", image, "exec httpd -f -p 8080", listed());
    container["healthCheck"] = json!({"command": ["CMD", "true"], "interval": 5});
    create_web(&cluster, container);
    let task = tasks_on(&cluster, &sick).remove(0);
    assert_eq!(health(&cluster, &sick)["overallStatus"], "OK");
    assert_eq!(cluster.instance(&sick)["healthStatus"], Value::Null);

    take_away(&relay);
    let began = Instant::now();
    let details = wait_for_health(&cluster, &sick, "IMPAIRED")["details"].take();
    // The promise is 15 s. The rest is for a machine that is overloaded.
    assert!(began.elapsed() < Duration::from_secs(45));
    eprintln!("the node was impaired after {:?}", began.elapsed());
    assert_eq!(
        [&details[0]["type"], &details[0]["status"], &details[1]["status"]],
        ["CONTAINER_RUNTIME", "IMPAIRED", "OK"]
    );
    assert_impaired(&cluster, &sick, text(&details[0]["statusReason"]));
    assert_degraded(&cluster, &task, "Its node sick is impaired");
    let definition = cluster.register(&[shell("app", image, "true", json!({}))], json!({}));
    let placed = cluster.call("RunTask", json!({"taskDefinition": definition, "count": 3}))["tasks"].take();
    assert_eq!(pluck(&placed, "containerInstanceArn"), json!([well, well, well]));
    assert!(feed(&cluster).contains(&port_of(&cluster, &task)), "its port still answers");

    relay.resume();
    wait_for_health(&cluster, &sick, "OK");
    wait_until_steady(&cluster);
    let recovered = cluster.task_when(&task, |task| task["healthStatus"] == "HEALTHY");

    take_away(&relay);
    let port = port_of(&cluster, &task);
    engine::kill(text(&recovered["containers"][0]["runtimeId"]));
    wait_for("the dead task to leave the feed", || !feed(&cluster).contains(&port));
    relay.resume();
}

#[test]
fn a_node_whose_engine_is_dead_is_impaired_everywhere_until_it_is_back() {
    assert_impairment_is_shown_everywhere(EngineRelay::kill);
}

#[test]
fn a_node_whose_engine_is_frozen_is_impaired_everywhere_until_it_is_back() {
    assert_impairment_is_shown_everywhere(EngineRelay::freeze);
}

#[test]
fn the_service_tasks_of_an_impaired_node_are_replaced_and_stopped_when_its_engine_is_back() {
    let Some(image) = busybox_image() else { return };
    for take_away in [EngineRelay::kill, EngineRelay::freeze] {
        let (mut cluster, relay) = (server(Home::new(), "10s"), EngineRelay::start());
        let ((_sick, sick), (_well, well)) =
            (cluster.agent_on(&relay.address(), "sick", &[]), cluster.agent("well", &[]));
        create_web(&cluster, shell("app", image, "exec httpd -f -p 8080", listed()));
        let task = tasks_on(&cluster, &sick).remove(0);
        let (port, container) =
            (port_of(&cluster, &task), cluster.task(&task)["containers"][0]["runtimeId"].take());

        take_away(&relay);
        cluster.task_is(&task, "STOPPED");
        wait_for("its replacement in the feed", || feed(&cluster).matches("http://").count() == 2);
        assert!(tasks_on(&cluster, &well).len() == 2 && !feed(&cluster).contains(&port));
        assert_says(&cluster.home.ok(&["why", &task]), &["Failed: Its node sick is impaired"]);
        wait_until_steady(&cluster);

        relay.resume();
        wait_for_health(&cluster, &sick, "OK");
        wait_for("the old container to stop", || {
            engine::inspect(text(&container)).is_none_or(|state| state["State"]["Running"] == false)
        });
    }
}

/// Serves a socket that leads to the engine, but answers each POST whose path has `refused` with an error.
fn refusing_engine(path: &str, refused: &'static str) -> String {
    const REFUSAL: &str = r#"{"message":"the node is haunted"}"#;
    let listener = UnixListener::bind(path).unwrap();
    let relay = move |mut client: UnixStream| {
        let mut engine = UnixStream::connect(engine::address().trim_start_matches("unix://"))?;
        let (mut replies, mut back) = (engine.try_clone()?, client.try_clone()?);
        thread::spawn(move || {
            std::io::copy(&mut replies, &mut back).and_then(|_| back.shutdown(Shutdown::Write))
        });
        let mut buffer = [0; 64 << 10];
        while let length @ 1.. = client.read(&mut buffer)? {
            let request = String::from_utf8_lossy(&buffer[..length]);
            if request.lines().next().is_some_and(|line| line.starts_with("POST ") && line.contains(refused))
            {
                let head = "HTTP/1.1 500 Internal Server Error\r\nconnection: close\r\ncontent-type: application/json";
                write!(client, "{head}\r\ncontent-length: {}\r\n\r\n{REFUSAL}", REFUSAL.len())?;
                std::io::copy(&mut client, &mut std::io::sink())?;
                break;
            }
            engine.write_all(&buffer[..length])?;
        }
        engine.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| _ = thread::spawn(move || relay(client)))
    });
    format!("unix://{path}")
}

#[test]
fn a_node_that_fails_every_start_is_set_aside_and_the_circuit_breaker_blames_no_revision() {
    let Some(image) = busybox_image() else { return };
    for refused in ["/containers/create", "/start"] {
        let mut cluster = server(Home::new(), "1h");
        let socket = refusing_engine(&cluster.home.path("engine.sock"), refused);
        let ((_sick, sick), (_well, well)) =
            (cluster.agent_on(&socket, "sick", &[]), cluster.agent("well", &[]));
        let container = shell("app", image, "exec sleep 600", json!({"stopTimeout": 2}));
        let file =
            cluster.home.file("web.json", json!({"family": "web", "containerDefinitions": [container]}));

        assert_says(&cluster.home.ok(&["deploy", &file, "--count", "6"]), &["runs 6 tasks of web:1"]);
        assert_eq!(tasks_on(&cluster, &well).len(), 6);
        let rollouts =
            cluster.call("ListServiceDeployments", json!({"service": "web"}))["serviceDeployments"].take();
        assert_eq!(rollouts[0]["status"], "SUCCESSFUL");
        // The node is tried again after a minute, which an overloaded machine may have reached.
        if health(&cluster, &sick)["overallStatus"] == "OK" {
            cluster.call("StartTask", json!({"taskDefinition": "web", "containerInstances": [sick]}));
        }
        wait_for_health(&cluster, &sick, "IMPAIRED");
        assert_says(
            &cluster.home.ok(&["nodes", "--status", "impaired"]),
            &["sick", "tasks fail to start on it", "haunted"],
        );
        assert_says(
            &cluster.home.ok(&["why", "sick"]),
            &["haunted", "only the tasks that no other node suits"],
        );
    }
}

#[test]
fn a_disconnected_nodes_tasks_leave_the_feed_unless_they_are_the_last_and_their_service_is_degraded() {
    let Some(image) = busybox_image() else { return };
    let cluster = server(Home::new(), "1h");
    let ((mut first, sick), (mut second, well)) = (cluster.agent("sick", &[]), cluster.agent("well", &[]));
    let mut container = shell("app", image, "exec httpd -f -p 8080", listed());
    container["healthCheck"] = json!({"command": ["CMD", "true"], "interval": 5});
    create_web(&cluster, container);
    let [dead, alive] = [&sick, &well].map(|node| tasks_on(&cluster, node).remove(0));

    first.kill();
    let began = Instant::now();
    engine::kill(text(&cluster.task(&dead)["containers"][0]["runtimeId"]));
    wait_for("it to leave the feed", || !feed(&cluster).contains(&port_of(&cluster, &dead)));
    eprintln!("the task left the feed after {:?}", began.elapsed());
    assert!(feed(&cluster).contains(&port_of(&cluster, &alive)));
    assert_degraded(&cluster, &dead, "Its node sick is disconnected");
    let details = wait_for_health(&cluster, &sick, "IMPAIRED")["details"].take();
    assert_eq!([&details[0]["status"], &details[1]["status"]], ["INSUFFICIENT_DATA", "IMPAIRED"]);

    second.kill();
    wait_for("the feed to hold both", || feed(&cluster).matches("http://").count() == 2);
    let _agents = [cluster.agent("sick", &[]), cluster.agent("well", &[])];
    cluster.task_is(&dead, "STOPPED");
    wait_until_steady(&cluster);
}

#[test]
fn every_degraded_service_is_listed_as_such_however_many_there_are() {
    let cluster = server(Home::without_docker(), "1h");
    let nodes = cluster.simulate(json!([{"count": 1, "cpu": 8192, "memory": 8192}]));
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    for number in 0..60 {
        let name = format!("s{number}");
        cluster.call(
            "CreateService",
            json!({"serviceName": name, "taskDefinition": definition, "desiredCount": 1}),
        );
    }
    let count = |status| cluster.home.ok(&["services"]).matches(status).count();
    wait_for("all to be steady", || count("STEADY") == 60);
    drop(nodes);
    wait_for("all to be degraded", || count("DEGRADED") == 60);
}
