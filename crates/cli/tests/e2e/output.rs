//! Containers' output on its way from the engine to the store, under floods and faults.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use stowline_testkit::{BUSYBOX_IMAGE, EngineRelay, busybox_image, engine, wait_for, wait_for_some};

use crate::harness::{Cluster, Process, merged, shell, text};
use crate::monitoring::metric;

const SMALL_SPOOL: [&str; 2] = ["--log-spool-size", "2MiB"];
/// Prints lines `$1` to `$2`, each a number and 1,000 spaces.
const WIDE: &str = r#"wide() { seq $1 $2 | awk '{ printf "%s%1000s\n", $1, "" }'; }"#;

/// One node on Docker, whose containers share the directory `/shared` with the test.
struct Lab {
    agent: Process,
    cluster: Cluster,
    flags: &'static [&'static str],
}

impl Lab {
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
        let container = shell("app", BUSYBOX_IMAGE, &script, merged(more, log));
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

    fn tell(&self, name: &str) {
        self.cluster.home.file(&format!("shared/{name}"), "");
    }

    fn has_told(&self, name: &str) -> bool {
        Path::new(&self.cluster.home.path(&format!("shared/{name}"))).exists()
    }

    fn hear(&self, name: &str) {
        wait_for(name, || self.has_told(name));
    }

    fn restart_agent(&mut self) {
        self.agent.kill();
        self.agent = self.cluster.home.agent(&self.cluster.url(), "node", self.flags);
    }

    /// What is stored now.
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

    /// What is stored once the container has ended and its node has sent everything.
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
            threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
        let is_keeper = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("--keep-output"))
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

/// Checks that the events are the lines from 1 on, each once and in order, apart from those that a marker counts.
/// Gives how many there were in all, and how many of them were dropped.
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
    let Some(lab) = Lab::start(&[]) else { return };
    let task = lab.running("await go; wide 1 25000; seq 25001 125000; : > /shared/done", json!({}));
    lab.agent.signal(Signal::SIGSTOP);
    lab.tell("go");
    lab.hear("done");
    lab.agent.signal(Signal::SIGCONT);
    let line = |number: u64| if number <= 25_000 { wide(number) } else { number.to_string() };
    assert_eq!(account(&lab.all_events(&task), line), (125_000, 0));
}

#[test]
fn a_container_that_outruns_the_server_is_slowed_and_loses_nothing() {
    let Some(lab) = Lab::start(&["--log-spool-size", "24MiB"]) else { return };
    let task = lab.launch("wide 1 28000", json!({}));
    assert_eq!(account(&lab.all_events(&task), wide), (28_000, 0));
}

#[test]
fn with_the_server_away_a_full_spool_drops_the_oldest_lines_and_counts_them() {
    let Some(mut lab) = Lab::start(&SMALL_SPOOL) else { return };
    let task = lab.running("await go; wide 1 6000; : > /shared/done", json!({}));
    lab.cluster.server.kill();
    lab.tell("go");
    lab.hear("done");
    assert!(lab.spool_bytes(&task) < 3 << 20);
    lab.cluster.restart();
    let events = lab.all_events(&task);
    let (count, dropped) = account(&events, wide);
    assert!(count == 6000 && dropped > 0 && events.last() == Some(&wide(6000)), "{count} {dropped}");
    assert_eq!(lab.dropped_metric(), dropped);
}

#[test]
fn with_the_server_away_a_blocking_container_waits_and_can_still_exit() {
    let Some(mut lab) = Lab::start(&SMALL_SPOOL) else { return };
    let writer = lab.running("await go; wide 1 9000; : > /shared/done", json!({"mode": "blocking"}));
    // The engine's buffers take the end of this one, and the account's default makes it blocking.
    lab.cluster
        .call("PutAccountSettingDefault", json!({"name": "defaultLogDriverMode", "value": "blocking"}));
    let leaver = lab.running("await go; wide 1 9000 & await leave", json!({}));
    let leaver_id = text(&lab.cluster.task(&leaver)["containers"][0]["runtimeId"]).to_owned();
    lab.cluster.server.kill();
    lab.tell("go");
    wait_for("full spools", || [&writer, &leaver].iter().all(|task| lab.spool_bytes(task) > 2 << 20));
    lab.tell("leave");
    wait_for("the exit", || engine::inspect(&leaver_id).unwrap()["State"]["Running"] == false);
    assert!(!lab.has_told("done"));
    lab.cluster.restart();
    assert_eq!(account(&lab.all_events(&writer), wide), (9000, 0));
    let events = lab.all_events(&leaver);
    // Its last line was cut off by its exit.
    let (count, dropped) = account(&events[..events.len() - 1], wide);
    assert!(count > 2000 && dropped == 0, "{count} {dropped}");
}

#[test]
fn long_lines_are_whole_and_the_last_is_there_when_the_task_has_stopped() {
    let Some(lab) = Lab::start(&[]) else { return };
    let script = r"printf '%16383s€%600s\n' a b; printf '%262143s€!\n' c; printf 'no ending'";
    for task in [(); 3].map(|()| lab.launch(script, json!({}))) {
        lab.cluster.task_is(&task, "STOPPED");
        let expected = [format!("{:>16383}€{:>600}", "a", "b"), " ".repeat(262_142) + "c"];
        assert!(lab.events(&task) == [&expected[0], &expected[1], "€!", "no ending"]);
    }
}

#[test]
fn an_event_that_keeps_growing_can_be_read_while_it_does() {
    let Some(lab) = Lab::start(&[]) else { return };
    let script = "echo start; while :; do echo more; sleep 0.2; done";
    let task = lab.running(script, json!({"awslogs-multiline-pattern": "^start"}));
    lab.wait_to_store(&task, "start\nmore");
}

#[test]
fn output_that_is_not_stored_is_capped_on_the_node_and_its_loss_is_counted() {
    let Some(lab) = Lab::start(&[]) else { return };
    let task = lab.launch_with("wide 1 26000", json!({}));
    let stopped = lab.cluster.task_is(&task, "STOPPED");
    let container = engine::inspect(text(&stopped["containers"][0]["runtimeId"])).unwrap();
    assert_eq!(container["HostConfig"]["LogConfig"]["Config"], json!({"max-size": "10m", "max-file": "3"}));
    let shown = lab.cluster.home.run(&["logs", &task, "--follow"]);
    let missing = 26_000 - shown.out.lines().count();
    assert!(missing > 0 && shown.err.contains(&format!("{missing} lines are missing")), "{}", shown.err);
    assert!(lab.spool_bytes(&task) <= 21 << 20);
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
        let Some(mut lab) = Lab::start(&SMALL_SPOOL) else { return };
        let tasks = ["blocking", "non-blocking"].map(|mode| lab.running(script, json!({"mode": mode})));
        let names = tasks
            .each_ref()
            .map(|it| text(&lab.cluster.task(it)["containers"][0]["runtimeId"])[..12].to_owned());
        let newest = |lab: &Lab| {
            let files = fs::read_dir(lab.spool(&tasks[1])).unwrap().flatten().map(|file| file.file_name());
            files.filter(|name| name.to_string_lossy().ends_with(".lines")).max()
        };
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..6 {
            let (kills_agent, kills_server) = [(true, false), (false, true), (true, true)][round % 3];
            kills_agent.then(|| lab.agent.kill());
            kills_server.then(|| lab.cluster.server.kill());
            // A segment is a sixteenth of the spool, so one outage is long enough to fill it.
            for stage in
                [if round == 2 { 20 } else { random.u8(..4) }, random.u8(..4)].into_iter().enumerate()
            {
                for _ in 0..stage.1 {
                    let before = newest(&lab);
                    wait_for("more output", || newest(&lab) > before);
                }
                (stage.0 == 0 && kills_server).then(|| lab.cluster.restart());
                (stage.0 == 0 && kills_agent).then(|| lab.restart_agent());
            }
        }
        lab.tell("stop");
        let counts = tasks.each_ref().map(|task| account(&lab.all_events(task), line));
        let printed =
            names.map(|name| fs::read_to_string(lab.cluster.home.path(&format!("shared/{name}"))).unwrap());
        assert_eq!(counts.map(|it| it.0), printed.map(|it| it.trim().parse::<u64>().unwrap()), "seed {seed}");
        assert!(counts[0].1 == 0 && counts[1].1 > 0, "seed {seed}: {counts:?}");
        lab.cluster.restart();
        assert_eq!(lab.dropped_metric(), counts[1].1, "seed {seed}");
    }
}

fn without_markers(events: Vec<String>) -> Vec<String> {
    let is_gap = |event: &String| event.starts_with("[stowline] lines may be missing");
    events.into_iter().map(|event| if is_gap(&event) { "GAP".to_owned() } else { event }).collect()
}

#[test]
fn what_is_written_while_there_is_no_keeper_is_recovered_from_the_engine() {
    let Some(mut lab) = Lab::start(&[]) else { return };
    let script = "echo one; await a; sleep 0.1; echo two; : > /shared/b; await c; echo three; await d; sleep 0.1; echo four";
    let task = lab.running(script, json!({}));
    let container = text(&lab.cluster.task(&task)["containers"][0]["runtimeId"]).to_owned();
    lab.wait_to_store(&task, "one");
    let kill_both = |lab: &mut Lab| {
        let keeper = lab.keeper();
        lab.agent.kill();
        kill(keeper, Signal::SIGKILL).unwrap();
    };
    kill_both(&mut lab);
    lab.tell("a");
    lab.hear("b");
    lab.restart_agent();
    lab.wait_to_store(&task, "two");
    lab.tell("c");
    lab.wait_to_store(&task, "three");
    kill_both(&mut lab);
    lab.tell("d");
    wait_for("the exit", || engine::inspect(&container).unwrap()["State"]["Running"] == false);
    lab.restart_agent();
    assert_eq!(without_markers(lab.all_events(&task)), ["one", "GAP", "two", "three", "GAP", "four"]);
    assert_eq!(metric(&lab.cluster, "stowline_log_gaps_total"), Some(2.0));
}

#[test]
fn the_end_that_the_engine_drops_while_the_keeper_hangs_is_marked() {
    let Some(lab) = Lab::start(&[]) else { return };
    let task = lab.running("await go; yes $(printf %01000d 0) & until [ $(awk '/^wchar/ { print $2 }' /proc/$!/io) -gt 1000000 ]; do sleep 0.1; done; : > /shared/done", json!({}));
    let keeper = lab.keeper();
    kill(keeper, Signal::SIGSTOP).unwrap();
    lab.tell("go");
    lab.hear("done");
    // The engine's grace is a fixed time, and nothing shows that it has passed.
    std::thread::sleep(std::time::Duration::from_secs(4));
    kill(keeper, Signal::SIGCONT).unwrap();
    assert!(without_markers(lab.all_events(&task)).contains(&"GAP".to_owned()));
}

#[test]
fn output_goes_on_after_the_engine_has_been_away() {
    let Some(mut lab) = Lab::start(&[]) else { return };
    let relay = EngineRelay::start();
    lab.agent.kill();
    lab.cluster.wait_until_connected("node", false);
    lab.agent = lab.cluster.agent_on(&relay.address(), "node", &[]).0;
    let task =
        lab.running("echo one; await a; sleep 0.1; echo two; : > /shared/b; await c; echo three", json!({}));
    lab.wait_to_store(&task, "one");
    relay.kill();
    lab.tell("a");
    lab.hear("b");
    relay.resume();
    lab.wait_to_store(&task, "two");
    lab.tell("c");
    assert_eq!(without_markers(lab.all_events(&task)), ["one", "GAP", "two", "three"]);
}

#[test]
fn a_spool_that_is_damaged_or_deleted_is_made_again_and_the_loss_is_marked() {
    let Some(mut lab) = Lab::start(&[]) else { return };
    let task =
        lab.running("seq 3; await a; echo 4; : > /shared/b; await c; echo 5; await d; echo 6", json!({}));
    lab.wait_to_store(&task, "3");
    lab.agent.kill();
    lab.tell("a");
    let segment = fs::read_dir(lab.spool(&task)).unwrap().flatten().map(|file| file.path());
    let segment = segment.into_iter().find(|path| path.extension().is_some_and(|it| it == "lines")).unwrap();
    let whole =
        wait_for_some("the line", || fs::read(&segment).ok().filter(|bytes| bytes.ends_with(b"4\xff")));
    fs::write(&segment, vec![b'?'; whole.len()]).unwrap();
    lab.tell("c");
    lab.restart_agent();
    lab.wait_to_store(&task, "5");
    assert!(
        lab.cluster
            .home
            .run(&["doctor", "--data-dir", &lab.cluster.home.path("node")])
            .out
            .contains("spool.damaged")
    );

    fs::remove_dir_all(lab.spool(&task)).unwrap();
    lab.wait_to_store(&task, "lines may be missing");
    lab.tell("d");
    let events = without_markers(lab.all_events(&task));
    assert!(events[3].starts_with("[stowline] 1 lines were dropped"), "{events:?}");
    assert_eq!([&events[..3], &events[4..]].concat(), ["1", "2", "3", "5", "GAP", "6"]);
}

#[test]
fn a_task_that_a_restore_has_stranded_still_has_its_output_stored() {
    let Some(mut lab) = Lab::start(&[]) else { return };
    let backup = lab.cluster.home.path("backup");
    lab.cluster.home.ok(&["backup", &backup]);
    let task = lab.running("await go; echo stranded; sleep 600", json!({}));
    lab.cluster.server.kill();
    lab.cluster.home.ok(&["restore", &backup, "--replace"]);
    lab.cluster.restart();
    lab.tell("go");
    let request = json!({"logGroupName": "/stowline/stranded", "logStreamNamePrefix": id(&task)}).to_string();
    wait_for("the line", || {
        let (_, found) = lab.cluster.send("Logs_20140328.FilterLogEvents", request.as_bytes()).unwrap();
        found["events"][0]["message"] == "stranded"
    });
}

#[test]
fn the_first_releases_spool_is_sent_and_its_containers_are_followed_from_where_it_stopped() {
    let Some(mut lab) = Lab::start(&[]) else { return };
    let task = lab.running(
        "echo one; await a; echo two; sleep 0.1; echo three; : > /shared/b; await c; echo four",
        json!({}),
    );
    let container = text(&lab.cluster.task(&task)["containers"][0]["runtimeId"]).to_owned();
    lab.wait_to_store(&task, "one");
    let keeper = lab.keeper();
    lab.agent.kill();
    kill(keeper, Signal::SIGKILL).unwrap();
    fs::remove_dir_all(lab.cluster.home.path("node/runtime/output")).unwrap();
    lab.tell("a");
    lab.hear("b");

    // That release had read the second line from the engine, and had yet to send it.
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
    let old = rusqlite::Connection::open(lab.cluster.home.path("node/log-spool.db")).unwrap();
    old.execute_batch(&format!(
        "CREATE TABLE progress (source TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
        CREATE TABLE batches (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, body TEXT NOT NULL) STRICT;
        INSERT INTO progress VALUES ('{0}/app', '{progress}'); INSERT INTO batches VALUES (1, '{0}/app', '{batch}')",
        id(&task)
    ))
    .unwrap();
    lab.restart_agent();
    lab.wait_to_store(&task, "three");
    lab.tell("c");
    assert_eq!(without_markers(lab.all_events(&task)), ["one", "two", "GAP", "three", "four"]);
}

#[test]
fn the_keeper_leaves_the_agents_service_and_ends_with_its_last_container() {
    let Some(mut lab) = Lab::start(&[]) else { return };
    lab.cluster.home.set(("INVOCATION_ID", "0123"));
    lab.agent.kill();
    lab.cluster.wait_until_connected("node", false);
    lab.agent = lab.cluster.agent("node", &[]).0;
    lab.running("await go", json!({}));
    let keeper = lab.keeper();
    if nix::unistd::geteuid().is_root() {
        let groups = fs::read_to_string(format!("/proc/{keeper}/cgroup")).unwrap();
        assert!(groups.contains(":/stowline-output"), "{groups}");
    }
    lab.agent.kill();
    lab.tell("go");
    // A process that has ended has no command line, even if nobody has reaped it.
    wait_for("the keeper's end", || {
        fs::read(format!("/proc/{keeper}/cmdline")).unwrap_or_default().is_empty()
    });
}
