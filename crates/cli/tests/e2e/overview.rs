//! A cluster's overview, short names, and why things wait.

use serde_json::{Value, json};
use stowline_testkit::{wait_for, wait_for_some};

use crate::console::page;
use crate::harness::{Cluster, Home, pluck, shell, toolbox};
use crate::node_health::{assert_says, server, tasks_on, wait_until_steady};

#[test]
fn the_overview_sums_the_fleet_and_lists_only_services_that_are_not_steady() {
    let cluster = Cluster::server();
    let zone = |name| json!({"ecs.availability-zone": name});
    let _nodes = cluster.simulate(json!([
        {"count": 2, "cpu": 1024, "memory": 512, "attributes": zone("a")},
        {"count": 1, "cpu": 1024, "memory": 100, "attributes": zone("b")},
    ]));
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({"memory": 400}))], json!({}));
    for (name, count) in [("big", 5), ("idle", 0)] {
        let service = json!({"serviceName": name, "taskDefinition": definition, "desiredCount": count});
        cluster.call("CreateService", service);
    }
    let overview_when = |holds: &dyn Fn(&Value) -> bool| {
        wait_for_some("the overview", || {
            Some(cluster.call("Stowline_V1.DescribeOverview", json!({}))).filter(holds)
        })
    };
    let overview = overview_when(&|reply| reply["runningTasks"] == 2 && reply["unsteadyCount"] == 1);
    let big = json!({
        "name": "big", "condition": "blocked", "desired": 5, "running": 2, "pending": 0,
        "summary": "cannot place 3 tasks",
    });
    assert_eq!((&overview["unsteady"], &overview["services"]), (&json!([big]), &json!(2)));
    assert_eq!(pluck(&overview["fleet"], "zone"), json!(["a", "b"]));
    let memory = json!([{"reserved": 800, "offered": 1024}, {"reserved": 0, "offered": 100}]);
    assert_eq!(pluck(&overview["fleet"], "memory"), memory);

    cluster.call("UpdateService", json!({"service": "big", "desiredCount": 0}));
    assert_eq!(overview_when(&|reply| reply["unsteadyCount"] == 0)["runningTasks"], 0);
}

#[test]
fn a_short_name_finds_tasks_stopped_or_not_services_and_instances_in_its_own_cluster() {
    let cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 1, "cpu": 1024, "memory": 512}]));
    cluster.call("CreateCluster", json!({"clusterName": "lab"}));
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    let (live, stopped) = (cluster.run(&definition), cluster.run(&definition));
    cluster.call("StopTask", json!({"task": stopped}));
    cluster.task_is(&stopped, "STOPPED");
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 0}),
    );
    let node = cluster.instances("").remove(0);
    let host = cluster.instance(&node)["ec2InstanceId"].take();

    let find = |within: &str, name: &str| {
        cluster.call("Stowline_V1.FindResources", json!({"cluster": within, "name": name}))
    };
    let nothing = json!({"tasks": [], "services": [], "instances": []});
    for (kind, arn) in [("tasks", &live), ("tasks", &stopped), ("instances", &node)] {
        let id = &arn[arn.len() - 32..];
        for name in [arn, id, &id[..3], &id[..12]] {
            assert_eq!((&find("default", name)[kind], find("lab", name)), (&json!([id]), nothing.clone()));
        }
    }
    assert_eq!(find("default", "web")["services"], json!(["web"]));
    assert_eq!(find("default", host.as_str().unwrap())["instances"], json!([node[node.len() - 32..]]));
    assert_eq!(find("default", "we%"), nothing);
}

const HOST_PROCESSES: &[&str] = &["--allow-host-processes"];

fn host(script: &str, more: Value) -> Value {
    shell("app", "stowline://host", script, more)
}

fn wait_for_why(cluster: &Cluster, name: &str, words: &str) {
    wait_for(words, || cluster.home.ok(&["why", name]).contains(words));
}

#[test]
fn why_says_that_a_task_waits_for_its_nodes_daemons() {
    let cluster = server(Home::without_docker(), "1h");
    let never_healthy = json!({"healthCheck": {"command": ["CMD", "false"], "startPeriod": 300}});
    let daemon = cluster.register(&[host("exec sleep 600", never_healthy)], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "logs", "taskDefinition": daemon, "schedulingStrategy": "DAEMON"}),
    );
    let definition = cluster.register(&[host("true", json!({}))], json!({}));
    let (_agent, node) = cluster.agent("new", HOST_PROCESSES);
    wait_for("the daemon", || !tasks_on(&cluster, &node).is_empty());
    wait_for_why(&cluster, &cluster.run(&definition), "Waiting: It waits for the daemons on its node new");
}

#[test]
fn why_says_that_a_stateful_task_waits_for_the_one_that_it_replaces() {
    let cluster = server(Home::without_docker(), "1h");
    let (_agent, node) = cluster.agent("node", HOST_PROCESSES);
    let stubborn = host("trap '' TERM; exec sleep 600", json!({"stopTimeout": 120}));
    let request = json!({
        "serviceName": "db", "taskDefinition": cluster.register(&[stubborn], json!({})), "desiredCount": 1,
        "tags": [{"key": "stowline:stateful", "value": "true"}],
    });
    cluster.call("CreateService", request);
    wait_until_steady(&cluster);
    let old = tasks_on(&cluster, &node).remove(0);
    cluster.call("UpdateService", json!({"service": "db", "forceNewDeployment": true}));
    let words =
        format!("It waits for task {:.8}, which it replaces, to stop", old.rsplit('/').next().unwrap());
    wait_for_why(&cluster, "db", &words);
    assert!(cluster.home.ok(&["why", "db"]).starts_with("Waiting: "));
}

#[test]
fn why_explains_the_back_off_of_tasks_that_die_soon_after_they_start() {
    let cluster = server(Home::without_docker(), "1h");
    let _agent = cluster.agent("node", HOST_PROCESSES);
    let definition = cluster.register(&[host("sleep 2; exit 3", json!({}))], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1}),
    );
    wait_for_why(&cluster, "web", "the back-off doubles until one has lasted a minute");
    wait_for_why(&cluster, "web", "It is backing off, and tries again in");
}

#[test]
fn a_store_that_went_back_in_time_is_reported_with_the_way_to_its_stranded_tasks() {
    let mut cluster = server(Home::without_docker(), "1h");
    let _agent = cluster.agent("node", HOST_PROCESSES);
    assert!(!cluster.home.run(&["doctor"]).out.contains("went back in time"));
    let (store, older) = (cluster.home.path("stowline/stowline.db"), cluster.home.path("older.db"));
    rusqlite::Connection::open(&store).unwrap().execute("VACUUM INTO ?1", [&older]).unwrap();
    cluster.task_is(&cluster.launch(&[host("exec sleep 600", json!({}))]), "RUNNING");
    cluster.server.kill();
    std::fs::rename(older, &store).unwrap();
    ["-wal", "-shm"].iter().for_each(|suffix| _ = std::fs::remove_file(format!("{store}{suffix}")));
    cluster.restart();

    wait_for("the stranded task", || {
        cluster.home.ok(&["status"]).contains("1 stranded by a loss of commits")
    });
    for said in [cluster.home.ok(&["status"]), cluster.home.run(&["doctor"]).out, page(&cluster, "")] {
        assert_says(&said, &["went back in time", "stowline tasks stranded"]);
    }
}
