//! No acknowledged write is lost, on either store. `STOWLINE_ROUNDS` sets how often the server is killed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};
use stowline_testkit::postgres::Postgres;
use stowline_testkit::{DEADLINE, wait_for, wait_for_some};

use crate::harness::{Api, Cluster, Home, toolbox};

const WRITERS: usize = 6;

/// An acknowledged write is kept as the read that shows it: `pointer` into that read's reply leads to
/// `value`.
struct AcknowledgedWrite {
    operation: &'static str,
    request: Value,
    pointer: &'static str,
    value: Value,
}

/// Returns `None` if the server is gone or, starved of CPU, has lost its lease. Neither acknowledges
/// anything.
fn send(api: &Api, operation: &str, request: &Value) -> Option<Value> {
    let (status, reply) = api.send(operation, request.to_string().as_bytes()).ok()?;
    assert!(status == 200 || status >= 500, "{operation} {request}: {reply}");
    (status == 200).then_some(reply)
}

fn ask(api: &Api, operation: &str, request: &Value) -> Value {
    wait_for_some(operation, || send(api, operation, request))
}

impl AcknowledgedWrite {
    fn check(&self, api: &Api) {
        let reply = ask(api, self.operation, &self.request);
        assert_eq!(reply.pointer(self.pointer), Some(&self.value), "{}: {reply}", self.request);
    }
}

/// Inserts and updates rows of several tables. It ends at the first write that is not acknowledged.
fn write(api: &Api, name: &str, kind: usize, keep: &mut dyn FnMut(AcknowledgedWrite)) -> Option<()> {
    let send = |operation, request: &Value| send(api, operation, request);
    let mut written =
        |operation, request, pointer, value| keep(AcknowledgedWrite { operation, request, pointer, value });
    match kind % 3 {
        0 => {
            let run = json!({"taskDefinition": "load", "clientToken": name});
            let arn = send("RunTask", &run)?["tasks"][0]["taskArn"].take();
            let describe = json!({"tasks": [arn.as_str()?]});
            written("DescribeTasks", describe.clone(), "/tasks/0/taskArn", arn.clone());
            written("RunTask", run, "/tasks/0/taskArn", arn.clone());
            send("StopTask", &json!({"task": arn, "reason": name}))?;
            written("DescribeTasks", describe, "/tasks/0/stoppedReason", json!(name));
        }
        1 => {
            let containers = [toolbox(name, &["pause"], json!({}))];
            let reply = send(
                "RegisterTaskDefinition",
                &json!({"family": "shared", "containerDefinitions": containers}),
            )?;
            let describe = json!({"taskDefinition": reply["taskDefinition"]["taskDefinitionArn"]});
            written(
                "DescribeTaskDefinition",
                describe,
                "/taskDefinition/containerDefinitions/0/name",
                json!(name),
            );
        }
        _ => {
            send("AmazonSSM.PutParameter", &json!({"Name": name, "Type": "SecureString", "Value": name}))?;
            let get = json!({"Name": name, "WithDecryption": true});
            written("AmazonSSM.GetParameter", get, "/Parameter/Value", json!(name));
        }
    }
    Some(())
}

fn kill_under_load(mut cluster: Cluster) {
    let rounds = std::env::var("STOWLINE_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    let _nodes = cluster.simulate(json!([{"count": 2, "cpu": 1024, "memory": 10_000_000}]));
    cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({"family": "load"}));
    let (api, mut all) = (cluster.api.clone(), Vec::new());
    for round in 0..rounds {
        let connected = || ask(&api, "ListContainerInstances", &json!({"filter": "agentConnected == true"}));
        wait_for("a node", || connected()["containerInstanceArns"] != json!([]));
        let (replies, killed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let deadline = Instant::now() + DEADLINE;
        let writer = |writer: usize| {
            let mut promises = Vec::new();
            let mut keep = |written| {
                promises.push(written);
                replies.fetch_add(1, Ordering::Relaxed);
            };
            for n in (0..).take_while(|_| !killed.load(Ordering::Relaxed) && Instant::now() < deadline) {
                write(&api, &format!("w{round}-{writer}-{n}"), writer + n, &mut keep);
            }
            promises
        };
        let promises: Vec<_> = thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS).map(|number| scope.spawn(move || writer(number))).collect();
            wait_for("some writes", || replies.load(Ordering::Relaxed) >= 20 + round * 37 % 60);
            cluster.server.kill();
            killed.store(true, Ordering::Relaxed);
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
        });
        cluster.restart();
        promises.iter().for_each(|written| written.check(&api));
        all.extend(promises);
        println!("{} kills, {} promises kept", round + 1, all.len());
    }
    // A later round must not have written over an earlier one.
    all.iter().for_each(|written| written.check(&api));
}

#[test]
fn sqlite_keeps_every_acknowledged_write() {
    kill_under_load(Cluster::start(Home::without_docker(), &["server"]));
}

#[test]
fn postgresql_keeps_every_acknowledged_write() {
    let Some(postgres) = Postgres::start() else { return };
    let home = Home::without_docker();
    let key = home.file("key", "k".repeat(32));
    let store = ["server", "--store", &postgres.url(), "--key-file", &key, "--lease-time", "2s"];
    kill_under_load(Cluster::start(home, &store));
}
