//! Output when its capture is interrupted: the keeper, the engine or the spool is lost, or the node is upgraded.

use std::fs;

use nix::sys::signal::{Signal, kill};
use serde_json::json;
use stowline_testkit::{EngineRelay, engine, wait_for, wait_for_some};

use super::{OutputNode, id};
use crate::harness::text;
use crate::monitoring::metric;

fn without_markers(events: Vec<String>) -> Vec<String> {
    let is_gap = |event: &String| event.starts_with("[stowline] lines may be missing");
    events.into_iter().map(|event| if is_gap(&event) { "GAP".to_owned() } else { event }).collect()
}

#[test]
fn what_is_written_while_there_is_no_keeper_is_recovered_from_the_engine() {
    let Some(mut node) = OutputNode::start(&[]) else { return };
    let script = "echo one; await a; sleep 0.1; echo two; : > /shared/b; await c; echo three; await d; sleep 0.1; echo four";
    let task = node.running(script, json!({}));
    let container = text(&node.cluster.task(&task)["containers"][0]["runtimeId"]).to_owned();
    node.wait_to_store(&task, "one");
    let kill_both = |node: &mut OutputNode| {
        let keeper = node.keeper();
        node.agent.kill();
        kill(keeper, Signal::SIGKILL).unwrap();
    };
    kill_both(&mut node);
    node.set_flag("a");
    node.wait_for_flag("b");
    node.restart_agent();
    node.wait_to_store(&task, "two");
    node.set_flag("c");
    node.wait_to_store(&task, "three");
    kill_both(&mut node);
    node.set_flag("d");
    wait_for("the exit", || engine::inspect(&container).unwrap()["State"]["Running"] == false);
    node.restart_agent();
    assert_eq!(without_markers(node.all_events(&task)), ["one", "GAP", "two", "three", "GAP", "four"]);
    assert_eq!(metric(&node.cluster, "stowline_log_gaps_total"), Some(2.0));
}

#[test]
fn the_end_that_the_engine_drops_while_the_keeper_hangs_is_marked() {
    let Some(node) = OutputNode::start(&[]) else { return };
    let task = node.running("await go; yes $(printf %01000d 0) & until [ $(awk '/^wchar/ { print $2 }' /proc/$!/io) -gt 1000000 ]; do sleep 0.1; done; : > /shared/done", json!({}));
    let keeper = node.keeper();
    kill(keeper, Signal::SIGSTOP).unwrap();
    node.set_flag("go");
    node.wait_for_flag("done");
    // The engine's grace is a fixed time, and nothing shows that it has passed.
    std::thread::sleep(std::time::Duration::from_secs(4));
    kill(keeper, Signal::SIGCONT).unwrap();
    assert!(without_markers(node.all_events(&task)).contains(&"GAP".to_owned()));
}

#[test]
fn output_goes_on_after_the_engine_has_been_away() {
    let Some(mut node) = OutputNode::start(&[]) else { return };
    let relay = EngineRelay::start();
    node.agent.kill();
    node.cluster.wait_until_connected("node", false);
    node.agent = node.cluster.agent_on(&relay.address(), "node", &[]).0;
    let task =
        node.running("echo one; await a; sleep 0.1; echo two; : > /shared/b; await c; echo three", json!({}));
    node.wait_to_store(&task, "one");
    relay.kill();
    node.set_flag("a");
    node.wait_for_flag("b");
    relay.resume();
    node.wait_to_store(&task, "two");
    node.set_flag("c");
    assert_eq!(without_markers(node.all_events(&task)), ["one", "GAP", "two", "three"]);
}

#[test]
fn a_spool_that_is_damaged_or_deleted_is_made_again_and_the_loss_is_marked() {
    let Some(mut node) = OutputNode::start(&[]) else { return };
    let task =
        node.running("seq 3; await a; echo 4; : > /shared/b; await c; echo 5; await d; echo 6", json!({}));
    node.wait_to_store(&task, "3");
    node.agent.kill();
    node.set_flag("a");
    let segment = fs::read_dir(node.spool(&task)).unwrap().flatten().map(|file| file.path());
    let segment = segment
        .into_iter()
        .find(|path| path.extension().is_some_and(|extension| extension == "lines"))
        .unwrap();
    let whole =
        wait_for_some("the line", || fs::read(&segment).ok().filter(|bytes| bytes.ends_with(b"4\xff")));
    fs::write(&segment, vec![b'?'; whole.len()]).unwrap();
    node.set_flag("c");
    node.restart_agent();
    node.wait_to_store(&task, "5");
    assert!(
        node.cluster
            .home
            .run(&["doctor", "--data-dir", &node.cluster.home.path("node")])
            .out
            .contains("spool.damaged")
    );

    fs::remove_dir_all(node.spool(&task)).unwrap();
    node.wait_to_store(&task, "lines may be missing");
    node.set_flag("d");
    let events = without_markers(node.all_events(&task));
    assert!(events[3].starts_with("[stowline] 1 lines were dropped"), "{events:?}");
    assert_eq!([&events[..3], &events[4..]].concat(), ["1", "2", "3", "5", "GAP", "6"]);
}

#[test]
fn a_task_that_a_restore_has_stranded_still_has_its_output_stored() {
    let Some(mut node) = OutputNode::start(&[]) else { return };
    let backup = node.cluster.home.path("backup");
    node.cluster.home.ok(&["backup", &backup]);
    let task = node.running("await go; echo stranded; sleep 600", json!({}));
    node.cluster.server.kill();
    node.cluster.home.ok(&["restore", &backup, "--replace"]);
    node.cluster.restart();
    node.set_flag("go");
    let request = json!({"logGroupName": "/stowline/stranded", "logStreamNamePrefix": id(&task)}).to_string();
    wait_for("the line", || {
        let (_, found) = node.cluster.send("Logs_20140328.FilterLogEvents", request.as_bytes()).unwrap();
        found["events"][0]["message"] == "stranded"
    });
}

#[test]
fn the_first_releases_spool_is_sent_and_its_containers_are_followed_from_where_it_stopped() {
    let Some(mut node) = OutputNode::start(&[]) else { return };
    let task = node.running(
        "echo one; await a; echo two; sleep 0.1; echo three; : > /shared/b; await c; echo four",
        json!({}),
    );
    let container = text(&node.cluster.task(&task)["containers"][0]["runtimeId"]).to_owned();
    node.wait_to_store(&task, "one");
    let keeper = node.keeper();
    node.agent.kill();
    kill(keeper, Signal::SIGKILL).unwrap();
    fs::remove_dir_all(node.cluster.home.path("node/runtime/output")).unwrap();
    node.set_flag("a");
    node.wait_for_flag("b");

    // The released agent had read the second line from the engine, and had yet to send it.
    let stamped = wait_for_some("the engine's copy", || {
        let logs = engine::logs_with_times(&container);
        logs.lines().find_map(|line| line.strip_suffix(" two")).map(|line| line[line.len() - 30..].to_owned())
    });
    let since = humantime::parse_rfc3339(&stamped).unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    let progress =
        json!({"position": {"stdout": {"nanoseconds": since.as_nanos() as u64, "lines": 1}}, "lines": 2});
    let lines = json!([{"at": since.as_millis() as u64, "stream": "stdout", "text": "two"}]);
    let batch =
        json!({"task": id(&task), "container": "app", "runtime_id": container, "first": 1, "lines": lines});
    let old = rusqlite::Connection::open(node.cluster.home.path("node/log-spool.db")).unwrap();
    old.execute_batch(&format!(
        "CREATE TABLE progress (source TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
        CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, body TEXT NOT NULL) STRICT;
        INSERT INTO progress VALUES ('{0}/app', '{progress}'); INSERT INTO batches VALUES (1, '{0}/app', '{batch}')",
        id(&task)
    ))
    .unwrap();
    node.restart_agent();
    node.wait_to_store(&task, "three");
    node.set_flag("c");
    assert_eq!(without_markers(node.all_events(&task)), ["one", "two", "GAP", "three", "four"]);
}

#[test]
fn the_keeper_leaves_the_agents_service_and_ends_with_its_last_container() {
    let Some(mut node) = OutputNode::start(&[]) else { return };
    node.cluster.home.set(("INVOCATION_ID", "0123"));
    node.agent.kill();
    node.cluster.wait_until_connected("node", false);
    node.agent = node.cluster.agent("node", &[]).0;
    node.running("await go", json!({}));
    let keeper = node.keeper();
    if nix::unistd::geteuid().is_root() {
        let groups = fs::read_to_string(format!("/proc/{keeper}/cgroup")).unwrap();
        assert!(groups.contains(":/stowline-output"), "{groups}");
    }
    node.agent.kill();
    node.set_flag("go");
    // A process that has ended has no command line, even if nobody has reaped it.
    wait_for("the keeper's end", || {
        fs::read(format!("/proc/{keeper}/cmdline")).unwrap_or_default().is_empty()
    });
}
