//! Containers' output on its way from the engine to the store, under floods and faults.

mod interruptions;

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::{Value, json};
use stowline_testkit::{busybox, busybox_image, engine, wait_for};

use crate::harness::{Cluster, Process, merged, shell, text};
use crate::monitoring::metric;

const SMALL_SPOOL: [&str; 2] = ["--log-spool-size", "2MiB"];
/// This shell function prints lines `$1` to `$2`, each a number and 1,000 spaces.
const WIDE: &str = r#"wide() { seq $1 $2 | awk '{ printf "%s%1000s\n", $1, "" }'; }"#;

/// This is one node on Docker, whose containers share the directory `/shared` with the test.
struct OutputNode {
    agent: Process,
    cluster: Cluster,
    flags: &'static [&'static str],
}

impl OutputNode {
    fn start(flags: &'static [&'static str]) -> Option<Self> {
        busybox_image()?;
        let cluster = Cluster::server();
        fs::create_dir(cluster.home.path("shared")).unwrap();
        Some(Self { agent: cluster.agent("node", flags).0, cluster, flags })
    }

    fn launch_with(&self, script: &str, log: Value) -> String {
        let more = json!({"mountPoints": [{"sourceVolume": "shared", "containerPath": "/shared"}]});
        let script = format!("{WIDE}; await() {{ until [ -e /shared/$1 ]; do sleep 0.05; done; }}; {script}");
        let volumes = json!([{"name": "shared", "host": {"sourcePath": self.cluster.home.path("shared")}}]);
        let container = shell("app", busybox(), &script, merged(more, log));
        self.cluster
            .run(&self.cluster.register(&[container], json!({"volumes": volumes, "networkMode": "none"})))
    }

    fn launch(&self, script: &str, options: Value) -> String {
        let options = merged(json!({"awslogs-group": "test", "awslogs-stream-prefix": "p"}), options);
        self.launch_with(script, json!({"logConfiguration": {"logDriver": "awslogs", "options": options}}))
    }

    fn running(&self, script: &str, options: Value) -> String {
        let task = self.launch(script, options);
        self.cluster.task_is(&task, "RUNNING");
        task
    }

    fn set_flag(&self, name: &str) {
        self.cluster.home.file(&format!("shared/{name}"), "");
    }

    fn has_flag(&self, name: &str) -> bool {
        Path::new(&self.cluster.home.path(&format!("shared/{name}"))).exists()
    }

    fn wait_for_flag(&self, name: &str) {
        wait_for(name, || self.has_flag(name));
    }

    fn restart_agent(&mut self) {
        self.agent.kill();
        self.agent = self.cluster.home.agent(&self.cluster.url(), "node", self.flags);
    }

    /// Returns what is stored now.
    fn events(&self, task: &str) -> Vec<String> {
        let stream = format!("p/app/{}", id(task));
        let mut request = json!({"logGroupName": "test", "logStreamName": stream, "startFromHead": true});
        let mut events = Vec::new();
        loop {
            let (_, mut page) =
                self.cluster.send("Logs_20140328.GetLogEvents", request.to_string().as_bytes()).unwrap();
            let found = page["events"].as_array().into_iter().flatten();
            events.extend(found.map(|event| text(&event["message"]).to_owned()));
            if page["nextForwardToken"] == request["nextToken"] {
                return events;
            }
            request["nextToken"] = page["nextForwardToken"].take();
        }
    }

    /// Returns what is stored once the container has ended and its node has sent everything.
    fn all_events(&self, task: &str) -> Vec<String> {
        self.cluster.home.ok(&["logs", task, "--follow", "--tail", "0"]);
        self.events(task)
    }

    fn wait_to_store(&self, task: &str, line: &str) {
        wait_for(line, || self.events(task).iter().any(|event| event.contains(line)));
    }

    fn spool(&self, task: &str) -> PathBuf {
        let directory = self.cluster.home.path(&format!("node/runtime/output/{}", id(task)));
        fs::read_dir(directory).unwrap().next().unwrap().unwrap().path()
    }

    fn spool_bytes(&self, task: &str) -> u64 {
        let files = fs::read_dir(self.spool(task)).unwrap().flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    fn keeper(&self) -> Pid {
        let threads = fs::read_dir(format!("/proc/{}/task", self.agent.id())).unwrap().flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        let is_keeper = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|command| command.contains("--keep-output"))
        };
        Pid::from_raw(children.split_whitespace().find(is_keeper).unwrap().parse().unwrap())
    }

    fn dropped_metric(&self) -> u64 {
        metric(&self.cluster, "stowline_dropped_log_lines_total").unwrap() as u64
    }
}

fn id(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap()
}

/// Checks that the events are the lines from 1 on, each once and in order, apart from those that a marker
/// counts. Returns how many there were in all, and how many of them were dropped.
#[track_caller]
fn account(events: &[String], line: impl Fn(u64) -> String) -> (u64, u64) {
    let (mut count, mut dropped) = (0, 0);
    for event in events {
        if let Some(marker) = event.strip_prefix("[stowline] ") {
            let lines: u64 = marker.split(' ').next().unwrap().parse().unwrap_or_else(|_| panic!("{marker}"));
            (count, dropped) = (count + lines, dropped + lines);
        } else {
            count += 1;
            assert!(*event == line(count), "line {count} is {event:.60}, of {} bytes", event.len());
        }
    }
    (count, dropped)
}

fn wide(number: u64) -> String {
    format!("{number}{:1000}", "")
}

#[test]
fn a_flood_is_stored_whole_although_the_agent_hangs() {
    let Some(node) = OutputNode::start(&[]) else { return };
    let task = node.running("await go; wide 1 25000; seq 25001 125000; : > /shared/done", json!({}));
    node.agent.signal(Signal::SIGSTOP);
    node.set_flag("go");
    node.wait_for_flag("done");
    node.agent.signal(Signal::SIGCONT);
    let line = |number: u64| if number <= 25_000 { wide(number) } else { number.to_string() };
    assert_eq!(account(&node.all_events(&task), line), (125_000, 0));
}

#[test]
fn a_container_that_outruns_the_server_is_slowed_and_loses_nothing() {
    let Some(node) = OutputNode::start(&["--log-spool-size", "24MiB"]) else { return };
    let task = node.launch("wide 1 28000", json!({}));
    assert_eq!(account(&node.all_events(&task), wide), (28_000, 0));
}

#[test]
fn with_the_server_away_a_full_spool_drops_the_oldest_lines_and_counts_them() {
    let Some(mut node) = OutputNode::start(&SMALL_SPOOL) else { return };
    let task = node.running("await go; wide 1 6000; : > /shared/done", json!({}));
    node.cluster.server.kill();
    node.set_flag("go");
    node.wait_for_flag("done");
    assert!(node.spool_bytes(&task) < 3 << 20);
    node.cluster.restart();
    let events = node.all_events(&task);
    let (count, dropped) = account(&events, wide);
    assert!(count == 6000 && dropped > 0 && events.last() == Some(&wide(6000)), "{count} {dropped}");
    assert_eq!(node.dropped_metric(), dropped);
}

#[test]
fn with_the_server_away_a_blocking_container_waits_and_can_still_exit() {
    let Some(mut node) = OutputNode::start(&SMALL_SPOOL) else { return };
    let writer = node.running("await go; wide 1 9000; : > /shared/done", json!({"mode": "blocking"}));
    // The engine's buffers take the end of this one, and the account's default makes it blocking.
    node.cluster
        .call("PutAccountSettingDefault", json!({"name": "defaultLogDriverMode", "value": "blocking"}));
    let leaver = node.running("await go; wide 1 9000 & await leave", json!({}));
    let leaver_id = text(&node.cluster.task(&leaver)["containers"][0]["runtimeId"]).to_owned();
    node.cluster.server.kill();
    node.set_flag("go");
    wait_for("full spools", || [&writer, &leaver].iter().all(|task| node.spool_bytes(task) > 2 << 20));
    node.set_flag("leave");
    wait_for("the exit", || engine::inspect(&leaver_id).unwrap()["State"]["Running"] == false);
    assert!(!node.has_flag("done"));
    node.cluster.restart();
    assert_eq!(account(&node.all_events(&writer), wide), (9000, 0));
    let events = node.all_events(&leaver);
    // Its last line was cut off by its exit.
    let (count, dropped) = account(&events[..events.len() - 1], wide);
    assert!(count > 2000 && dropped == 0, "{count} {dropped}");
}

#[test]
fn long_lines_are_whole_and_the_last_is_there_when_the_task_has_stopped() {
    let Some(node) = OutputNode::start(&[]) else { return };
    let script = r"printf '%16383s€%600s\n' a b; printf '%262143s€!\n' c; printf 'no ending'";
    for task in [(); 3].map(|()| node.launch(script, json!({}))) {
        node.cluster.task_is(&task, "STOPPED");
        let expected = [format!("{:>16383}€{:>600}", "a", "b"), " ".repeat(262_142) + "c"];
        assert!(node.events(&task) == [&expected[0], &expected[1], "€!", "no ending"]);
    }
}

#[test]
fn the_longest_lines_of_control_characters_reach_the_store_and_a_reader_on_the_node() {
    let Some(node) = OutputNode::start(&[]) else { return };
    let script = r"for i in 1 2 3 4; do head -c 262144 /dev/zero | tr '\0' '\1'; echo; done";
    let (stored, unstored) = (node.launch(script, json!({})), node.launch_with(script, json!({})));
    assert!(node.all_events(&stored) == vec!["\u{1}".repeat(262_144); 4]);
    let shown = node.cluster.home.ok(&["logs", &unstored, "--follow", "--raw"]);
    assert_eq!(shown.matches('\u{1}').count(), 4 * 262_144);
}

#[test]
fn an_event_that_keeps_growing_can_be_read_while_it_does() {
    let Some(node) = OutputNode::start(&[]) else { return };
    let script = "echo start; while :; do echo more; sleep 0.2; done";
    let task = node.running(script, json!({"awslogs-multiline-pattern": "^start"}));
    node.wait_to_store(&task, "start\nmore");
}

#[test]
fn output_that_is_not_stored_is_capped_on_the_node_and_its_loss_is_counted() {
    let Some(node) = OutputNode::start(&[]) else { return };
    let task = node.launch_with("wide 1 26000", json!({}));
    let stopped = node.cluster.task_is(&task, "STOPPED");
    let container = engine::inspect(text(&stopped["containers"][0]["runtimeId"])).unwrap();
    assert_eq!(container["HostConfig"]["LogConfig"]["Config"], json!({"max-size": "10m", "max-file": "3"}));
    let shown = node.cluster.home.run(&["logs", &task, "--follow"]);
    let missing = 26_000 - shown.out.lines().count();
    assert!(missing > 0 && shown.err.contains(&format!("{missing} lines are missing")), "{}", shown.err);
    assert!(node.spool_bytes(&task) <= 21 << 20);
}

#[test]
fn each_line_is_stored_once_or_counted_while_the_agent_and_the_server_are_killed() {
    // Each line is its number. Every 50th is long, and every 7th ends in bytes that are not UTF-8.
    let script = r#"i=1; until [ -e /shared/stop ]; do seq $i $((i+349)) | awk '{
            printf "%s", $1; if ($1 % 50 == 0) printf "%20000s€", ""; if ($1 % 7 == 0) printf "\377\342\202"; print ""
        }'; i=$((i+350)); sleep 0.1; done; echo $((i-1)) > /shared/$HOSTNAME"#;
    let line = |number: u64| {
        let long = if number.is_multiple_of(50) { format!("{:20000}€", "") } else { String::new() };
        format!("{number}{long}{}", if number.is_multiple_of(7) { "\u{fffd}\u{fffd}" } else { "" })
    };
    let seeds = std::env::var("STOWLINE_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for seed in 0..seeds {
        let Some(mut node) = OutputNode::start(&SMALL_SPOOL) else { return };
        let tasks = ["blocking", "non-blocking"].map(|mode| node.running(script, json!({"mode": mode})));
        let names = tasks
            .each_ref()
            .map(|task| text(&node.cluster.task(task)["containers"][0]["runtimeId"])[..12].to_owned());
        let newest = |node: &OutputNode| {
            let files = fs::read_dir(node.spool(&tasks[1])).unwrap().flatten().map(|file| file.file_name());
            files.filter(|name| name.to_string_lossy().ends_with(".lines")).max()
        };
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..6 {
            let (kills_agent, kills_server) = [(true, false), (false, true), (true, true)][round % 3];
            kills_agent.then(|| node.agent.kill());
            kills_server.then(|| node.cluster.server.kill());
            // A segment is a sixteenth of the spool, so one outage is long enough to fill it.
            for stage in
                [if round == 2 { 20 } else { random.u8(..4) }, random.u8(..4)].into_iter().enumerate()
            {
                for _ in 0..stage.1 {
                    let before = newest(&node);
                    wait_for("more output", || newest(&node) > before);
                }
                (stage.0 == 0 && kills_server).then(|| node.cluster.restart());
                (stage.0 == 0 && kills_agent).then(|| node.restart_agent());
            }
        }
        node.set_flag("stop");
        let counts = tasks.each_ref().map(|task| account(&node.all_events(task), line));
        let printed =
            names.map(|name| fs::read_to_string(node.cluster.home.path(&format!("shared/{name}"))).unwrap());
        assert_eq!(
            counts.map(|(count, _)| count),
            printed.map(|text| text.trim().parse::<u64>().unwrap()),
            "seed {seed}"
        );
        assert!(counts[0].1 == 0 && counts[1].1 > 0, "seed {seed}: {counts:?}");
        node.cluster.restart();
        assert_eq!(node.dropped_metric(), counts[1].1, "seed {seed}");
    }
}
