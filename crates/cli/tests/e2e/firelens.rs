//! FireLens on Docker. The router's container only holds its mounts, and the test listens in its place.

use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rmpv::decode::read_value;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, engine, wait_for, wait_for_some};

use crate::harness::{Cluster, Home, merged, shell, text};

const UNTIL_SIGNALLED: &str = "trap exit TERM; while :; do sleep 0.1; done";

fn router(image: &str, kind: &str, script: &str, more: Value) -> Value {
    let own = json!({"firelensConfiguration": {"type": kind}, "logConfiguration": {"logDriver": "awslogs"}});
    shell("router", image, &format!("{script}; {UNTIL_SIGNALLED}"), merged(own, more))
}

fn routed(more: Value) -> Value {
    json!({"logConfiguration": merged(json!({"logDriver": "awsfirelens"}), more)})
}

fn container(cluster: &Cluster, task: &str, index: usize) -> Value {
    let task = cluster.task_when(task, |task| task["containers"][index]["runtimeId"].is_string());
    engine::inspect(text(&task["containers"][index]["runtimeId"])).unwrap()
}

fn output(cluster: &Cluster, task: &str, container: &str) -> String {
    cluster.home.ok(&["logs", task, "--container", container])
}

/// Returns the node's side of one of a container's mounts.
fn mounted(container: &Value, destination: &str) -> String {
    let mounts = container["Mounts"].as_array().unwrap();
    let mount = mounts.iter().find(|mount| mount["Destination"] == destination);
    text(&mount.unwrap_or_else(|| panic!("nothing is mounted at {destination}"))["Source"]).to_owned()
}

struct Receiver(UnixListener);

struct Batch {
    tag: String,
    chunk: rmpv::Value,
    /// Each record has its time in seconds as the member `time`.
    records: Vec<Value>,
}

impl Receiver {
    fn listen(router: &Value) -> Self {
        // The path itself is too long for a socket's address.
        let directory = std::fs::File::open(mounted(router, "/var/run")).unwrap();
        let path = format!("/proc/self/fd/{}/fluent.sock", directory.as_raw_fd());
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn accept(&self) -> UnixStream {
        let (stream, _) = wait_for_some("the agent to connect", || self.0.accept().ok());
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }
}

impl Batch {
    fn read(stream: &mut UnixStream) -> Self {
        let message = read_value(stream).unwrap();
        let (mut entries, mut records) = (message[1].as_slice().unwrap(), Vec::new());
        while !entries.is_empty() {
            let entry = read_value(&mut entries).unwrap();
            let Some((0, &[a, b, c, d, _, _, _, _])) = entry[0].as_ext() else { panic!("{entry}") };
            let mut record = json!({"time": u32::from_be_bytes([a, b, c, d])});
            for (name, value) in entry[1].as_map().unwrap() {
                record[name.as_str().unwrap()] = value.as_str().unwrap().into();
            }
            records.push(record);
        }
        assert_eq!(message[2]["size"].as_u64(), Some(records.len() as u64));
        Self { tag: message[0].as_str().unwrap().to_owned(), chunk: message[2]["chunk"].clone(), records }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.records.iter().map(|record| text(&record["log"]).to_owned())
    }

    fn acknowledge(&self, stream: &mut UnixStream) {
        let answer = rmpv::Value::Map(vec![("ack".into(), self.chunk.clone())]);
        rmpv::encode::write_value(stream, &answer).unwrap();
    }
}

/// Acknowledges every batch before the one that ends with `last`, and returns that one.
fn take_until(stream: &mut UnixStream, lines: &mut Vec<String>, last: &str) -> Batch {
    loop {
        let batch = Batch::read(stream);
        if batch.lines().last().unwrap() == last {
            return batch;
        }
        lines.extend(batch.lines());
        batch.acknowledge(stream);
    }
}

#[test]
fn a_router_gets_each_line_though_it_starts_late_and_both_sides_restart() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::server();
    let (mut agent, _) = cluster.agent("node", &[]);
    let script =
        format!("seq 20000; printf '%070000d\\n' 7; echo ready; trap 'echo bye >&2' EXIT; {UNTIL_SIGNALLED}");
    let task = cluster.launch(&[
        router(image, "fluentbit", ":", json!({})),
        shell("app", image, &script, routed(json!({"options": {"Name": "null", "mode": "blocking"}}))),
    ]);
    let [router, app] = [0, 1].map(|index| container(&cluster, &task, index));
    wait_for("the stored output", || output(&cluster, &task, "app").ends_with("ready\n"));

    let first = Batch::read(&mut Receiver::listen(&router).accept());
    assert_eq!(first.tag, format!("app-firelens-{}", task.rsplit('/').next().unwrap()));
    let (record, created) = (&first.records[0], cluster.task(&task)["createdAt"].as_f64().unwrap());
    let fields =
        json!({"container_id": app["Id"], "container_name": app["Name"], "source": "stdout", "log": "1"});
    assert_eq!(*record, merged(json!({"time": record["time"]}), fields));
    assert!((-1.0..120.0).contains(&(record["time"].as_f64().unwrap() - created)), "{record}");

    // That batch was never acknowledged, and neither is the one at which the agent is killed.
    let (receiver, mut lines) = (Receiver::listen(&router), Vec::new());
    let mut stream = receiver.accept();
    take_until(&mut stream, &mut lines, "ready");
    agent.kill();
    let _agent = cluster.agent("node", &[]);
    let mut stream = receiver.accept();
    let batch = take_until(&mut stream, &mut lines, "ready");
    lines.extend(batch.lines());
    batch.acknowledge(&mut stream);
    let written = (1..=20000)
        .map(|number| number.to_string())
        .chain([format!("{}7", "0".repeat(69999)), "ready".into()]);
    assert!(lines.into_iter().eq(written));

    cluster.call("StopTask", json!({"task": task}));
    let last = Batch::read(&mut stream);
    assert_eq!((text(&last.records[0]["log"]), text(&last.records[0]["source"])), ("bye", "stderr"));
    wait_for("the last stored line", || output(&cluster, &task, "app").ends_with("bye\n"));
    cluster.task_when(&task, |task| task["containers"][1]["lastStatus"] == "STOPPED");
    // The router would exit within a tenth of a second of its signal.
    stream.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(container(&cluster, &task, 0)["State"]["Running"], true);
    last.acknowledge(&mut stream);
    assert_eq!(cluster.task_is(&task, "STOPPED")["containers"][0]["exitCode"], 0);
}

#[test]
fn a_router_of_any_user_has_its_file_and_secrets_and_cannot_hold_up_a_stop() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["up"]);
    cluster
        .call("AmazonSSM.PutParameter", json!({"Name": "/key", "Type": "SecureString", "Value": "hunter2"}));
    let script = "cat /fluent-bit/etc/fluent-bit.conf; : > /var/run/mine && echo key=$apikey_1";
    let log =
        json!({"options": {"Name": "http"}, "secretOptions": [{"name": "apikey", "valueFrom": "/key"}]});
    let task = cluster.launch(&[
        router(image, "fluentbit", script, json!({"user": "1234", "stopTimeout": 2})),
        shell("app", image, &format!("env; {UNTIL_SIGNALLED}"), routed(log)),
    ]);
    cluster.task_is(&task, "RUNNING");
    wait_for("the secret", || output(&cluster, &task, "router").ends_with("key=hunter2\n"));
    let router = container(&cluster, &task, 0);
    let file = std::fs::read_to_string(mounted(&router, "/fluent-bit/etc/fluent-bit.conf")).unwrap();
    assert!(
        file.contains("Match app-firelens*\n    apikey ${apikey_1}\n") && !file.contains("hunter2"),
        "{file}"
    );
    assert!(output(&cluster, &task, "router").contains(&format!("Record ecs_task_arn {task}\n")));

    cluster.call("StopTask", json!({"task": task}));
    cluster.task_is(&task, "STOPPED");
    let variables = output(&cluster, &task, "app");
    let address = text(&router["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]);
    for line in [format!("FLUENT_HOST={address}"), "FLUENT_PORT=24224".to_owned()] {
        assert!(
            variables.lines().any(|variable| variable == line) && !variables.contains("hunter2"),
            "{variables}"
        );
    }
    cluster.server.wait_to_print("has stopped without the last output of container app");
}

#[test]
fn fluentd_gets_a_finished_jobs_lines_again_unless_it_has_read_them() {
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["up"]);
    let containers = [
        router(image, "fluentd", "echo $FLUENT_UID; head -n 2 /fluentd/etc/fluent.conf", json!({})),
        shell("app", image, "echo $FLUENT_HOST:$FLUENT_PORT", routed(json!({}))),
    ];
    let request = json!({
        "taskDefinition": cluster.register(&containers, json!({"networkMode": "awsvpc"})),
        "networkConfiguration": {"awsvpcConfiguration": {"subnets": ["subnet-any"]}},
    });
    let task = text(&cluster.call("RunTask", request)["tasks"][0]["taskArn"]).to_owned();
    cluster.task_when(&task, |task| task["containers"][1]["lastStatus"] == "STOPPED");
    let receiver = Receiver::listen(&container(&cluster, &task, 0));
    receiver.accept().read_exact(&mut [0]).unwrap();
    let mut stream = receiver.accept();
    assert!(Batch::read(&mut stream).lines().eq(["127.0.0.1:24224"]));
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    drop(stream);
    cluster.task_is(&task, "STOPPED");
    assert!(receiver.0.accept().is_err() && !cluster.server.err().contains("without the last output"));
    assert_eq!(output(&cluster, &task, "router"), "0\n<source>\n    @type unix\n");
}

#[test]
fn a_router_that_was_away_too_long_is_told_how_many_lines_it_has_lost() {
    const LINES: usize = 400;
    let Some(image) = busybox_image() else { return };
    let cluster = Cluster::start(Home::new(), &["up", "--log-spool-size", "2MiB"]);
    let script = format!("yes $(printf '%010000d' 7) | head -n {LINES}; echo end");
    let task = cluster.launch(&[
        router(image, "fluentbit", ":", json!({"stopTimeout": 120})),
        shell("app", image, &script, routed(json!({}))),
    ]);
    cluster.task_when(&task, |task| task["containers"][1]["lastStatus"] == "STOPPED");
    let (receiver, mut lines) = (Receiver::listen(&container(&cluster, &task, 0)), Vec::new());
    let mut stream = receiver.accept();
    let last = take_until(&mut stream, &mut lines, "end");
    lines.extend(last.lines());
    let count = |line: &String| {
        line.strip_prefix("[stowline] ")?.split_once(" lines were dropped")?.0.parse::<usize>().ok()
    };
    let dropped: usize = lines.iter().filter_map(count).sum();
    let whole = lines.iter().filter(|line| line.len() == 10_000).count();
    assert!(dropped > 0 && dropped + whole == LINES, "{dropped} and {whole}");
}
