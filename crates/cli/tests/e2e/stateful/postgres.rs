//! A real database keeps every row that it has acknowledged, through all that can happen to its service.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use serde_json::json;
use stowline_testkit::{DEADLINE, busybox_image, engine, skip, wait_for, wait_for_some};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::{Data, assert_undisturbed, only_task_on, server};
use crate::harness::{loopback_address, shell, text};
use crate::image_pins::LocalImage;
use crate::services::{IDLE, arn, inspect, said};

/// Returns Debian's directory for the newest release of PostgreSQL.
fn installation() -> Option<PathBuf> {
    let releases = fs::read_dir("/usr/lib/postgresql").ok()?.flatten().map(|release| release.path());
    releases.filter(|release| release.join("bin/initdb").exists()).max()
}

/// Builds an image of this machine's PostgreSQL, with a new database in `/data`. The engine copies that into
/// an empty volume.
fn image(installation: &Path) -> LocalImage {
    let parts = ["bin/postgres", "bin/initdb", "lib/plpgsql.so", "lib/dict_snowball.so"];
    let mut files = BTreeSet::from(parts.map(|part| installation.join(part)));
    let linked = String::from_utf8(Command::new("ldd").args(&files).output().unwrap().stdout).unwrap();
    let libraries = linked.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    files.extend(libraries.map(PathBuf::from));
    files.insert(Path::new("/usr/share/postgresql").join(installation.file_name().unwrap()));
    let initdb = "--no-sync --wal-segsize=1 --locale=C --username=postgres --auth=trust /data";
    let script = format!(
        "mkdir /data && chown nobody /data && su -s /bin/sh nobody -c '{}/bin/initdb {initdb}'",
        installation.display()
    );
    LocalImage::build(&Vec::from_iter(files), &script)
}

/// A client reaches whichever server listens in a directory of sockets.
#[derive(Clone)]
struct Client {
    program: PathBuf,
    sockets: String,
}

/// An open session holds a handover half way, since PostgreSQL does not act on SIGTERM until its sessions
/// have ended.
struct Session(Child);

impl Drop for Session {
    fn drop(&mut self) {
        // Waiting closes psql's input, which makes it exit.
        let _ = self.0.wait();
    }
}

impl Client {
    fn psql(&self) -> Command {
        let mut psql = Command::new(&self.program);
        psql.env_clear().args(["-XqAt", "-U", "postgres", "-h", &self.sockets]);
        psql
    }

    fn sql(&self, statement: &str) -> Option<String> {
        let output = self.psql().args(["-c", statement]).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn open_session(&self) -> Session {
        let mut psql = self.psql().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        psql.stdin.as_mut().unwrap().write_all(b"SELECT 1;\n").unwrap();
        assert_eq!(BufReader::new(psql.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "1");
        Session(psql)
    }

    /// Commits numbered rows until the receiver is dropped, and sends the number of each that is acknowledged.
    fn keep_committing(self) -> Receiver<Option<u32>> {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            (0..).try_for_each(|row| {
                thread::sleep(Duration::from_millis(20));
                sender.send(self.sql(&format!("INSERT INTO ledger VALUES ({row})")).map(|_| row))
            })
        });
        receiver
    }
}

/// The ledger holds the rows that the client has been told are safe.
struct Ledger {
    client: Client,
    attempts: Receiver<Option<u32>>,
    acknowledged: BTreeSet<u32>,
}

impl Ledger {
    fn start(client: &Client) -> Self {
        wait_for("the database", || client.sql("CREATE TABLE ledger (row int PRIMARY KEY)").is_some());
        let attempts = client.clone().keep_committing();
        Self { client: client.clone(), attempts, acknowledged: BTreeSet::new() }
    }

    /// Waits for a few more commits, and then looks for every row.
    #[track_caller]
    fn assert_whole(&mut self) {
        self.acknowledged.extend(self.attempts.try_iter().flatten());
        let enough = self.acknowledged.len() + 3;
        wait_for("more commits", || {
            self.acknowledged.extend(self.attempts.recv_timeout(DEADLINE).unwrap());
            self.acknowledged.len() >= enough
        });
        let rows = wait_for_some("the rows", || self.client.sql("SELECT * FROM ledger"));
        let stored = rows.lines().map(|row| row.parse().unwrap()).collect();
        assert_eq!(Vec::from_iter(self.acknowledged.difference(&stored)), [&0; 0], "rows were lost");
    }
}

/// Passes connections on until it is dropped, which cuts them all.
fn relay(from: &str, to: &str) -> Runtime {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (listener, to) = (runtime.block_on(TcpListener::bind(from)).unwrap(), to.to_owned());
    runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            if let Ok(mut far) = TcpStream::connect(&to).await {
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }
    });
    runtime
}

#[test]
fn postgresql_loses_no_row_through_a_deployment_a_drain_a_partition_and_agent_crashes() {
    let Some(busybox) = busybox_image() else { return };
    let Some(installation) = installation() else {
        return skip("Debian's postgresql package is not installed");
    };
    let (image, mut data, cluster) = (image(&installation), Data::new(), server());
    let (relay_address, token) = (loopback_address(), cluster.token());
    let link = relay(&relay_address, &cluster.address);
    let start_agent =
        || cluster.home.agent(&format!("http://{relay_address}"), "first", &["--token", &token]);
    let mut agent = start_agent();
    let home = cluster.wait_until_connected("first", true);

    let client = Client { program: installation.join("bin/psql"), sockets: cluster.home.path("sockets") };
    fs::create_dir(&client.sockets).unwrap();
    fs::set_permissions(&client.sockets, Permissions::from_mode(0o777)).unwrap();
    let command = json!([installation.join("bin/postgres"), "-D", "/data", "-k", "/sockets", "-h", ""]);
    let more = json!({"command": command, "user": "nobody", "memory": 256, "stopTimeout": 120});
    let mut container = data.writer(&image.name, more);
    let sockets = json!({"sourceVolume": "sockets", "containerPath": "/sockets"});
    container["mountPoints"].as_array_mut().unwrap().push(sockets);
    let volumes = json!([data.volume(), {"name": "sockets", "host": {"sourcePath": client.sockets}}]);
    cluster.create(
        "db",
        &cluster.register(&[container], json!({"volumes": volumes})),
        json!({"desiredCount": 1}),
    );
    only_task_on(&cluster, &home);
    // The server gives this task up with its node, which shows when a partition has lasted long enough.
    let bystander = cluster.launch(&[shell("idle", busybox, IDLE, json!({}))]);
    cluster.task_is(&bystander, "RUNNING");
    let _second = cluster.agent("second", &[]);
    let mut ledger = Ledger::start(&client);
    let mut check = |servers: usize| {
        cluster.deployed("db");
        data.assert_one_at_a_time(servers);
        ledger.assert_whole();
        only_task_on(&cluster, &home)
    };
    check(1);

    cluster.force("db");
    let task = check(2);
    assert!(said(&cluster.service("db"), "is stateful, so it stops"));

    cluster.set_state(&home, "DRAINING");
    cluster.wait_to_say("db", "stays on draining");
    assert_eq!(arn(&check(2)), arn(&task));
    cluster.force("db");
    let task = check(3);
    cluster.set_state(&home, "ACTIVE");

    drop(link);
    cluster.task_is(&bystander, "STOPPED");
    cluster.wait_to_say("db", "may still be running on");
    assert_undisturbed(&cluster, &task);
    assert_eq!(arn(&check(3)), arn(&task));
    // A deployment that begins during the partition has to wait for its end.
    cluster.force("db");
    let _link = relay(&relay_address, &cluster.address);
    let task = check(4);

    agent.kill();
    cluster.wait_until_connected("first", false);
    agent = start_agent();
    cluster.wait_until_connected("first", true);
    assert_eq!(arn(&check(4)), arn(&task));

    // The agent dies while the old server shuts down. That ends after the agent is back, and then before.
    for (servers, ends_unwatched) in [(5, false), (6, true)] {
        let (old, mut session) = (only_task_on(&cluster, &home), Some(client.open_session()));
        cluster.force("db");
        wait_for("the shutdown to begin", || client.sql("SELECT 1").is_none());
        agent.kill();
        cluster.wait_until_connected("first", false);
        if session.take_if(|_| ends_unwatched).is_some() {
            wait_for("the old server to end", || inspect(&old)["State"]["Running"] == false);
        }
        agent = start_agent();
        // Once it has run another task, the agent has had its chance to start the successor too soon.
        cluster.wait_until_connected("first", true);
        let definition = cluster.register(&[shell("other", busybox, "true", json!({}))], json!({}));
        let other =
            cluster.call("StartTask", json!({"taskDefinition": definition, "containerInstances": [home]}));
        cluster.task_is(arn(&other["tasks"][0]), "STOPPED");
        drop(session);
        check(servers);
        assert_eq!(cluster.task(arn(&old))["containers"][0]["exitCode"], 0);
    }

    // The last server must recover the newest rows from its write-ahead log.
    let crashed = only_task_on(&cluster, &home);
    engine::kill(text(&crashed["containers"][0]["runtimeId"]));
    cluster.task_is(arn(&crashed), "STOPPED");
    check(7);
}
