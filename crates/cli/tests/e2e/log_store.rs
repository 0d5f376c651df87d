//! The log store's size, its disk, and its order.

use std::fs::{self, File};
use std::io::Write;
use std::time::SystemTime;

use serde_json::{Value, json};
use stowline_model::time::Timestamp;
use stowline_testkit::postgres::Postgres;
use stowline_testkit::wait_for;

use crate::harness::{Api, Cluster, Home, Process, is_healthy, loopback_address, merged, pluck, shell, text};
use crate::monitoring::metric;

fn now() -> i64 {
    Timestamp::from(SystemTime::now()).0
}

fn call(api: &Api, operation: &str, group: &str, more: Value) -> Value {
    api.call(&format!("Logs_20140328.{operation}"), merged(json!({"logGroupName": group}), more))
}

fn create(api: &Api, group: &str) {
    call(api, "CreateLogGroup", group, json!({}));
    call(api, "CreateLogStream", group, json!({"logStreamName": "s"}));
}

fn put(api: &Api, group: &str, at: i64, messages: &[String]) {
    let events = Vec::from_iter(messages.iter().map(|message| json!({"timestamp": at, "message": message})));
    call(api, "PutLogEvents", group, json!({"logStreamName": "s", "logEvents": events}));
}

fn put_megabytes(api: &Api, group: &str, at: i64, count: usize) {
    (0..count).for_each(|_| put(api, group, at, &vec!["x".repeat(50_000); 20]));
}

/// Returns the messages of every page. Only the first request has `first`.
fn filter(api: &Api, group: &str, each: Value, first: Value) -> Vec<String> {
    let (mut request, mut messages) = (merged(each.clone(), first), Vec::new());
    loop {
        let page = call(api, "FilterLogEvents", group, request);
        messages.extend(
            page["events"].as_array().unwrap().iter().map(|event| text(&event["message"]).to_owned()),
        );
        if page["nextToken"].is_null() {
            return messages;
        }
        request = merged(each.clone(), json!({"nextToken": page["nextToken"]}));
    }
}

fn messages(api: &Api, group: &str) -> Vec<String> {
    filter(api, group, json!({}), json!({}))
}

fn the_largest_group_gives_way(home: Home, store: &[&str]) {
    let mut cluster = Cluster::start(home, &[&["server", "--max-log-size", "2MiB"], store].concat());
    assert_eq!(metric(&cluster, "stowline_removed_log_events_total"), Some(0.0));
    for group in ["audit", "noisy"] {
        create(&cluster, group);
    }
    call(&cluster, "PutRetentionPolicy", "audit", json!({"retentionInDays": 3653}));
    put(&cluster, "audit", now(), &["kept".to_owned()]);
    put_megabytes(&cluster, "noisy", now(), 4);
    cluster.restart();
    assert_eq!(messages(&cluster, "audit"), ["kept"]);
    let left = messages(&cluster, "noisy");
    let removed = 80 - (left.len() - 1);
    assert!(
        removed >= 38 && left[0].starts_with(&format!("[stowline] {removed} events were removed")),
        "{:.99}",
        left[0]
    );
    let first = call(
        &cluster,
        "GetLogEvents",
        "noisy",
        json!({"logStreamName": "s", "startFromHead": true, "limit": 1}),
    );
    assert_eq!(pluck(&first["events"], "message"), json!([left[0]]));
    assert_eq!(metric(&cluster, "stowline_removed_log_events_total"), Some(removed as f64));
}

#[test]
fn on_sqlite_the_largest_group_gives_way_and_the_loss_is_marked_and_counted() {
    the_largest_group_gives_way(Home::without_docker(), &[]);
}

#[test]
fn on_postgresql_the_largest_group_gives_way_and_the_loss_is_marked_and_counted() {
    let Some(postgres) = Postgres::start() else { return };
    let home = Home::without_docker();
    let key = home.file("key", "k".repeat(32));
    the_largest_group_gives_way(home, &["--store", &postgres.url(), "--key-file", &key]);
}

#[test]
fn the_reader_of_a_task_is_told_how_many_of_its_lines_were_removed() {
    let cluster =
        Cluster::start(Home::without_docker(), &["up", "--allow-host-processes", "--max-log-size", "1MiB"]);
    let log = json!({"logConfiguration": {"logDriver": "awslogs", "options": {"awslogs-group": "g"}}});
    let task = cluster.launch(&[shell("app", "stowline://host", "seq -f %01000g 2000", log)]);
    cluster.task_is(&task, "STOPPED");
    cluster.home.ok(&["logs", "-f", &task]);
    let shown = cluster.home.run(&["logs", &task]);
    let removed = 2000 - shown.out.lines().count();
    assert!(shown.err.contains(&format!("app: {removed} events were removed")), "{}", shown.err);
}

#[test]
fn a_filter_can_give_the_newest_first_and_its_token_keeps_the_direction() {
    let (cluster, start) = (Cluster::server(), now() - 100_000);
    create(&cluster, "g");
    for second in [3, 1, 4, 2] {
        put(&cluster, "g", start + second * 1000, &["a", "b", "skip"].map(|word| format!("{second} {word}")));
    }
    let each =
        json!({"limit": 2, "filterPattern": "-skip", "startTime": start + 2000, "endTime": start + 4000});
    let newest_first = filter(&cluster, "g", each.clone(), json!({"startFromHead": false}));
    assert_eq!(newest_first, ["4 b", "4 a", "3 b", "3 a", "2 b", "2 a"]);
    assert!(filter(&cluster, "g", each, json!({})).iter().eq(newest_first.iter().rev()));
}

/// This is a server whose data directory is on a disk of 40 MiB, which only its own mount namespace has.
struct SmallDisk {
    api: Api,
    server: Process,
    /// This process keeps the namespace while the server restarts.
    holder: Process,
    home: Home,
}

impl SmallDisk {
    fn start() -> Option<Self> {
        ["unshare", "nsenter"].into_iter().all(stowline_testkit::program_available).then_some(())?;
        let home = Home::without_docker();
        let mount = format!("mkdir {0} && mount -t tmpfs -o size=40m small {0}", home.path("disk"));
        let script = format!("{mount} && echo mounted && exec sleep 999");
        let holder = home.spawn_program("unshare", &["--map-root-user", "--mount", "sh", "-c", &script]);
        wait_for("the disk", || !(holder.out() + &holder.err()).is_empty());
        if holder.out().is_empty() {
            stowline_testkit::skip("no mount namespace can be made");
            return None;
        }
        let address = loopback_address();
        let server = Self::serve(&home, &holder, &address);
        let key = stowline_trust::data_dir::admin_key(Self::root(&home, &holder).as_ref()).unwrap().unwrap();
        Some(Self { api: Api { address, key }, server, holder, home })
    }

    /// Returns the path by which this process can reach the disk.
    fn root(home: &Home, holder: &Process) -> String {
        format!("/proc/{}/root{}", holder.id(), home.path("disk"))
    }

    fn serve(home: &Home, holder: &Process, address: &str) -> Process {
        let enter = ["--target", &holder.id().to_string(), "--user", "--mount", "--preserve-credentials"];
        let server =
            [env!("CARGO_BIN_EXE_stowline"), "server", "--listen", address, "--data-dir", &home.path("disk")];
        let server = home.spawn_program("nsenter", &[&enter[..], &server].concat());
        wait_for("the server", || is_healthy(address));
        server
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", Self::root(&self.home, &self.holder))
    }

    /// Takes every byte that is free.
    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.path("filler")).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }

    fn log_bytes(&self) -> u64 {
        fs::metadata(self.path("logs.db")).unwrap().len()
    }

    fn write_cluster_state(&self, name: &str) {
        let bulk = json!({"environment": [{"name": "BULK", "value": "x".repeat(30_000)}]});
        for _ in 0..10 {
            self.api.register(&[shell("app", "image", "true", bulk.clone())], json!({"family": name}));
        }
    }
}

#[test]
fn logs_leave_room_for_the_cluster_state_on_a_small_disk_and_on_one_that_fills() {
    let Some(disk) = SmallDisk::start() else { return };
    for group in ["audit", "noisy"] {
        create(&disk.api, group);
    }
    put(&disk.api, "audit", now(), &["kept".to_owned()]);
    put_megabytes(&disk.api, "noisy", now(), 45);
    disk.write_cluster_state("small");
    assert!(disk.log_bytes() > 15 << 20);
    disk.fill();
    wait_for("logs to make way", || disk.log_bytes() < 16 << 20);
    disk.write_cluster_state("filling");
    assert_eq!(messages(&disk.api, "audit"), ["kept"]);
}

#[test]
fn deleting_and_expiring_logs_frees_room_on_a_disk_that_something_else_has_filled() {
    let Some(mut disk) = SmallDisk::start() else { return };
    // Together these are less than logs keep however full the disk is, so only the requests can free room.
    for group in ["group", "stream", "retention"] {
        create(&disk.api, group);
        put(&disk.api, group, now() - 2 * 86_400_000, &vec!["x".repeat(50_000); 16]);
    }
    for (operation, group, more) in [
        ("DeleteLogGroup", "group", json!({})),
        ("DeleteLogStream", "stream", json!({"logStreamName": "s"})),
        ("PutRetentionPolicy", "retention", json!({"retentionInDays": 1})),
    ] {
        disk.server.signal(nix::sys::signal::Signal::SIGTERM);
        disk.server.wait_to_end();
        let before = disk.log_bytes();
        disk.fill();
        disk.server = SmallDisk::serve(&disk.home, &disk.holder, &disk.api.address);
        disk.fill();
        call(&disk.api, operation, group, more);
        wait_for(operation, || disk.log_bytes() < before - 700_000);
    }
}
