//! `kill -9`, of either side.

use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, docker_available, engine, http_get, wait_for};

use crate::harness::{Cluster, Home, after, pluck, shell, text, toolbox};

fn web() -> Value {
    toolbox("web", &["serve", "80"], json!({"portMappings": [{"containerPort": 80}]}))
}

fn container(task: &Value, index: usize) -> &str {
    text(&task["containers"][index]["runtimeId"])
}

fn state(id: &str) -> Value {
    engine::inspect(id).unwrap()["State"].take()
}

#[test]
fn killing_the_server_or_the_agent_leaves_containers_running_and_under_control() {
    if !docker_available() {
        return;
    }
    let mut cluster = Cluster::server();
    let (mut agent, instance) = cluster.agent("node", &[]);
    let arn = cluster.launch(&[web()]);
    let task = cluster.task_is(&arn, "RUNNING");
    let port = task["containers"][0]["networkBindings"][0]["hostPort"].as_u64().unwrap() as u16;
    let before = state(container(&task, 0));
    let untouched = |cluster: &Cluster| {
        assert_eq!(state(container(&task, 0)), before);
        wait_for("the page", || http_get(port).is_some());
        assert_eq!(cluster.task(&arn)["containers"], task["containers"]);
    };

    cluster.restart();
    cluster.wait_until_connected("node", true);
    untouched(&cluster);
    agent.kill();
    cluster.wait_until_connected("node", false);
    untouched(&cluster);
    let (mut agent, again) = cluster.agent("node", &[]);
    assert_eq!(again, instance);
    untouched(&cluster);

    // A stop that was acknowledged outlives both.
    agent.kill();
    cluster.call("StopTask", json!({"task": arn}));
    cluster.restart();
    let _agent = cluster.agent("node", &[]);
    assert_eq!(cluster.task_is(&arn, "STOPPED")["containers"][0]["exitCode"], 0);
    assert_eq!(state(container(&task, 0))["Running"], false);
}

#[test]
fn an_agent_learns_what_it_missed_and_carries_on_the_ordering() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &[]);
    let init = shell("init", image, "sleep 600", json!({"essential": false}));
    let arn = cluster.launch(&[init, shell("app", image, "sleep 600", after("init", "COMPLETE"))]);
    let task = cluster.task_when(&arn, |task| task["containers"][0]["lastStatus"] == "RUNNING");
    agent.kill();
    cluster.wait_until_connected("node", false);
    engine::kill(container(&task, 0));
    let _agent = cluster.agent("node", &[]);
    assert_eq!(pluck(&cluster.task_is(&arn, "RUNNING")["containers"], "exitCode"), json!([137, null]));
}

#[test]
fn agents_that_share_an_engine_leave_each_other_alone_and_a_lost_one_stops_its_leftovers() {
    if !docker_available() {
        return;
    }
    let cluster = Cluster::start(Home::new(), &["server", "--lost-after", "6s"]);
    let flags = ["--cleanup-wait", "1s"];
    let [(mut lost, first), (_steady, second)] = ["lost", "steady"].map(|name| cluster.agent(name, &flags));
    let definition = cluster.register(&[web()], json!({}));
    let started = cluster
        .call("StartTask", json!({"taskDefinition": definition, "containerInstances": [first, second]}));
    let [leftover, kept] =
        [0, 1].map(|index| cluster.task_is(text(&started["tasks"][index]["taskArn"]), "RUNNING"));

    lost.kill();
    let given_up = cluster.task_is(text(&leftover["taskArn"]), "STOPPED");
    assert!(text(&given_up["stoppedReason"]).contains("was lost"), "{given_up}");
    assert_eq!(state(container(&leftover, 0))["Running"], true);
    let _returned = cluster.agent("lost", &flags);
    wait_for("the leftover to be removed", || engine::inspect(container(&leftover, 0)).is_none());
    assert_eq!(state(container(&kept, 0))["Running"], true);
}

#[test]
fn a_frozen_agent_is_noticed_by_its_silence() {
    let cluster = Cluster::start(Home::without_docker(), &["server", "--lost-after", "3s"]);
    let (agent, _) = cluster.agent("node", &[]);
    agent.signal(Signal::SIGSTOP);
    cluster.wait_until_connected("node", false);
    agent.signal(Signal::SIGCONT);
    cluster.wait_until_connected("node", true);
}

#[test]
fn every_write_that_was_acknowledged_survives_a_kill_under_load() {
    let mut cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 2, "cpu": 1024, "memory": 10_000_000}]));
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    let api = cluster.api.clone();
    for round in 0..3 {
        wait_for("the nodes", || cluster.instances("agentConnected == true").len() == 2);
        let replies = AtomicUsize::new(0);
        let write = |writer: usize| {
            let requests = (0..).map(
                |n| json!({"taskDefinition": definition, "clientToken": format!("{round}-{writer}-{n}")}),
            );
            let acknowledged = requests.map_while(|request| {
                let (_, reply) = api.send("RunTask", request.to_string().as_bytes()).ok()?;
                replies.fetch_add(1, Ordering::Relaxed);
                Some((request, text(&reply["tasks"][0]["taskArn"]).to_owned()))
            });
            acknowledged.collect::<Vec<_>>()
        };
        let acknowledged = std::thread::scope(|scope| {
            let writers = [0, 1, 2, 3].map(|writer| scope.spawn(move || write(writer)));
            wait_for("some replies", || replies.load(Ordering::Relaxed) >= 40);
            cluster.server.kill();
            writers.map(|writer| writer.join().unwrap()).concat()
        });
        cluster.restart();
        for (request, arn) in acknowledged {
            assert_eq!(cluster.task(&arn)["desiredStatus"], "RUNNING");
            assert_eq!(cluster.call("RunTask", request)["tasks"][0]["taskArn"], arn);
        }
    }
}

#[test]
fn a_new_task_waits_for_the_leftover_that_holds_its_port_and_no_other_does() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["server", "--lost-after", "6s"]);
    let (mut agent, _) = cluster.agent("node", &[]);
    let port = json!({"stopTimeout": 120, "portMappings": [{"containerPort": 80, "hostPort": stowline_testkit::free_port()}]});
    // As process 1 with no handler, the shell ignores the stop signal.
    let definition = cluster.register(&[shell("app", image, "sleep 600", port)], json!({}));
    let first = cluster.run(&definition);
    let leftover = cluster.task_is(&first, "RUNNING");
    agent.kill();
    cluster.task_is(&first, "STOPPED");

    let _agent = cluster.agent("node", &[]);
    let second = cluster.run(&definition);
    cluster.task_is(&cluster.launch(&[shell("other", image, "true", json!({}))]), "STOPPED");
    assert_eq!(cluster.task(&second)["lastStatus"], "PENDING");
    engine::kill(container(&leftover, 0));
    cluster.task_is(&second, "RUNNING");
}

#[test]
fn up_starts_its_agent_again_after_its_journal_could_not_be_written() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    let journal = rusqlite::Connection::open(cluster.home.path("stowline/local-agent/agent.db")).unwrap();
    journal
        .execute_batch("CREATE TRIGGER full BEFORE INSERT ON task BEGIN SELECT RAISE(FAIL, 'full'); END")
        .unwrap();
    let arn = cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
    cluster.server.wait_to_print("will start again");
    journal.execute_batch("DROP TRIGGER full").unwrap();
    cluster.task_is(&arn, "RUNNING");
}
