//! RunTask while the state that it rests on changes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use serde_json::json;
use stowline_testkit::postgres::{self, Postgres};
use stowline_testkit::wait_for;

use crate::harness::{Cluster, is_healthy, text, toolbox};
use crate::replicas::replica;

#[test]
fn a_family_always_runs_the_revision_that_is_its_newest_at_the_launch() {
    let cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 4, "cpu": 4096, "memory": 1_000_000}]));
    // A large definition takes long to plan, which widens the race.
    let environment: Vec<_> = (0..1500).map(|n| json!({"name": format!("V{n}"), "value": ""})).collect();
    let containers = [toolbox("app", &["pause"], json!({"environment": environment}))];
    let register = || cluster.register(&containers, json!({"family": "app"}));
    let mut old = register();
    thread::scope(|scope| {
        let deploys = scope.spawn(|| {
            for _ in 0..30 {
                let new = register();
                let old = std::mem::replace(&mut old, new);
                cluster.call("DeregisterTaskDefinition", json!({"taskDefinition": old}));
            }
        });
        while !deploys.is_finished() {
            cluster.run("app");
        }
    });

    // The audit log is in the order of the decisions, and tasks are listed in that order too.
    let mut entries = cluster.call("Stowline_V1.ListAuditEntries", json!({}))["entries"].take();
    let tasks = cluster.all("ListTasks", json!({}), "taskArns");
    let (mut tasks, mut newest) = (tasks.as_array().unwrap().iter(), 0);
    for entry in entries.as_array_mut().unwrap().iter().rev() {
        newest += u32::from(entry["operation"] == "ecs:RegisterTaskDefinition");
        if entry["operation"] == "ecs:RunTask" {
            let task = cluster.task(text(tasks.next().unwrap()));
            let definition = text(&task["taskDefinitionArn"]);
            assert!(definition.ends_with(&format!("/app:{newest}")), "{definition} ran after app:{newest}");
        }
    }
    assert!(newest == 31 && tasks.next().is_none());
}

const TOKEN: &str = "a-token-in-doubt";

/// This relay to PostgreSQL leaves one commit in doubt, and delays a look-up of the token across that commit.
#[derive(Default)]
struct CommitRelay {
    /// The first request looks the token up and then writes it. The third sighting is the retry's look-up.
    sightings: AtomicU32,
    holds_commit: AtomicBool,
    may_cut: AtomicBool,
    holds_look_up: AtomicBool,
    may_commit: AtomicBool,
    has_committed: AtomicBool,
    may_answer: AtomicBool,
}

fn until(flag: &AtomicBool) {
    wait_for("the relay's next step", || flag.load(SeqCst));
}

fn each_chunk(mut from: &TcpStream, mut to: &TcpStream, mut before: impl FnMut(&str)) {
    let mut buffer = vec![0; 1 << 20];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        before(&String::from_utf8_lossy(&buffer[..length]));
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

impl CommitRelay {
    fn start(database: u16) -> (Arc<Self>, u16) {
        let (commit_relay, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        let (own, port) = (Arc::clone(&commit_relay), listener.local_addr().unwrap().port());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (commit_relay, database) =
                    (Arc::clone(&own), TcpStream::connect(("127.0.0.1", database)).unwrap());
                thread::spawn(move || commit_relay.relay(&client, &database));
            }
        });
        (commit_relay, port)
    }

    fn relay(&self, client: &TcpStream, database: &TcpStream) {
        let sighting = AtomicU32::new(0);
        let request = |chunk: &str| {
            if chunk.contains(TOKEN) {
                sighting.store(self.sightings.fetch_add(1, SeqCst) + 1, SeqCst);
            }
            if sighting.load(SeqCst) == 2 && chunk.contains("COMMIT") {
                self.holds_commit.store(true, SeqCst);
                until(&self.may_cut);
                client.shutdown(Shutdown::Both).unwrap();
                until(&self.may_commit);
            } else if self.may_cut.load(SeqCst) && chunk.contains("pg_advisory_xact_lock_shared") {
                // The reload would otherwise end the doubtful transaction first.
                until(&self.has_committed);
            }
        };
        let reply = |chunk: &str| match sighting.load(SeqCst) {
            2 if chunk.contains("COMMIT") => self.has_committed.store(true, SeqCst),
            3 => {
                self.holds_look_up.store(true, SeqCst);
                until(&self.may_answer);
            }
            _ => {}
        };
        thread::scope(|scope| {
            scope.spawn(|| each_chunk(client, database, request));
            each_chunk(database, client, reply);
        });
    }
}

#[test]
fn a_retry_after_a_doubtful_commit_launches_nothing_more() {
    let Some(database) = Postgres::start() else { return };
    let (commit_relay, port) = CommitRelay::start(database.port());
    let cluster = replica(&(postgres::url(&[port]) + "?sslmode=disable"), &["--lease-time", "10m"]);
    let _nodes = cluster.simulate(json!([{"count": 1}]));
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    let request = json!({"taskDefinition": definition, "clientToken": TOKEN});
    let send = || cluster.send("RunTask", request.to_string().as_bytes()).unwrap().0;
    let has_a_node = || {
        let reply = cluster.send("ListContainerInstances", br#"{"filter": "agentConnected == true"}"#);
        reply.unwrap().1["containerInstanceArns"][0].is_string()
    };

    thread::scope(|scope| {
        let first = scope.spawn(send);
        until(&commit_relay.holds_commit);
        let retry = scope.spawn(send);
        // These round trips let the retry queue up behind the first request. A late retry must pass too.
        assert!((0..50).all(|_| is_healthy(&cluster.address)));
        commit_relay.may_cut.store(true, SeqCst);
        assert_eq!(first.join().unwrap(), 500);
        wait_for("the retry", || commit_relay.holds_look_up.load(SeqCst) || retry.is_finished());
        commit_relay.may_commit.store(true, SeqCst);
        wait_for("the reload", has_a_node);
        commit_relay.may_answer.store(true, SeqCst);
    });
    let task = cluster.call("RunTask", request)["tasks"][0]["taskArn"].take();
    assert_eq!(cluster.all("ListTasks", json!({}), "taskArns"), json!([task]));
}
