//! Each of Stowline's own files, emptied, cut short and overwritten.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_agent::status::{self, State};
use stowline_testkit::wait_for;

use crate::harness::{Cluster, Home, Process, exchange, loopback_address, pluck, shell, text};
use crate::monitoring::metric;

/// Returns four damaged versions of a file.
fn damaged_versions(sound: &[u8]) -> [Vec<u8>; 4] {
    let rubbish = (0..sound.len()).map(|at| (at * 151 + 128) as u8).collect();
    [Vec::new(), sound[..1].to_vec(), sound[..sound.len() / 2 + 1].to_vec(), rubbish]
}

/// Returns the status that `doctor` gives to the file.
fn doctor_status(home: &Home, directory: &str, file: &str) -> Value {
    let report: Value =
        serde_json::from_str(&home.run(&["doctor", "--json", "--data-dir", directory]).out).unwrap();
    let is_about = |check: &&Value| check["name"] == "files" && text(&check["detail"]).contains(file);
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_about)
        .map_or(Value::Null, |check| check["status"].clone())
}

fn stop(cluster: &mut Cluster) {
    cluster.server.signal(Signal::SIGTERM);
    assert_eq!(cluster.server.wait_to_end(), Some(0));
}

#[test]
fn doctor_sees_an_emptied_key_file() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let directory = cluster.home.path("stowline");
    stop(&mut cluster);
    assert_eq!(doctor_status(&cluster.home, &directory, "store.key"), Value::Null);
    cluster.home.file("stowline/store.key", "");
    assert_ne!(doctor_status(&cluster.home, &directory, "store.key"), Value::Null);
}

#[test]
fn a_damaged_store_is_refused_untouched_and_its_remedy_works() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    cluster.call("CreateCluster", json!({"clusterName": "kept"}));
    let (backup, directory) = (cluster.home.path("backup"), cluster.home.path("stowline"));
    cluster.home.ok(&["backup", &backup]);
    stop(&mut cluster);
    let path = format!("{directory}/stowline.db");
    assert_eq!(doctor_status(&cluster.home, &directory, "stowline.db"), Value::Null);
    assert!(!Path::new(&format!("{path}-wal")).exists());
    for bytes in damaged_versions(&fs::read(&path).unwrap()) {
        fs::write(&path, &bytes).unwrap();
        let refused = cluster.home.run(&["server", "--listen", &loopback_address()]);
        let says_why =
            refused.err.contains("stowline.db is damaged") && refused.err.contains("stowline restore");
        assert!(refused.code == Some(1) && says_why, "{}", refused.err);
        assert_eq!(doctor_status(&cluster.home, &directory, "stowline.db"), "failed");
        assert!(fs::read(&path).unwrap() == bytes);
    }
    cluster.home.ok(&["restore", &backup, "--replace"]);
    cluster.restart();
    assert!(cluster.call("ListClusters", json!({})).to_string().contains("kept"));
}

#[test]
fn a_damaged_admin_key_or_ca_comes_back_from_the_store() {
    let home = Home::without_docker();
    let directory = home.path("stowline");
    let serve = || {
        let server = home.spawn(&["server", "--tls", "--listen", &loopback_address()]);
        wait_for("the server", || Path::new(&format!("{directory}/endpoint.json")).exists());
        home.ok(&["status"]);
        server.signal(Signal::SIGTERM);
        assert_eq!(server.finish().code, Some(0));
    };
    serve();
    let names = ["admin-key.json", "ca-key.pem", "ca.pem"];
    let sound = names.map(|name| fs::read(format!("{directory}/{name}")).unwrap());
    for kind in 0..4 {
        for (name, sound) in names.iter().zip(&sound) {
            fs::write(format!("{directory}/{name}"), &damaged_versions(sound)[kind]).unwrap();
            assert_eq!(doctor_status(&home, &directory, name), "failed");
        }
        serve();
        assert!(names.map(|name| fs::read(format!("{directory}/{name}")).unwrap()) == sound);
    }
    assert_eq!(doctor_status(&home, &directory, "admin-key.json"), "warning");
}

#[test]
fn damaged_logs_are_set_aside_and_their_readers_are_told() {
    let mut cluster =
        Cluster::start(Home::without_docker(), &["up", "--allow-host-processes", "--host-name", "node"]);
    let log = json!({"logConfiguration": {"logDriver": "awslogs", "options": {"awslogs-group": "g"}}});
    let definition = cluster.register(&[shell("app", "stowline://host", "echo said", log)], json!({}));
    let run = |cluster: &Cluster| {
        let task = cluster.run(&definition);
        cluster.task_is(&task, "STOPPED");
        assert_eq!(cluster.home.ok(&["logs", &task]), "said\n");
        task
    };
    let (directory, path) = (cluster.home.path("stowline"), cluster.home.path("stowline/logs.db"));
    let mut task = run(&cluster);
    for kind in 0..4 {
        stop(&mut cluster);
        fs::write(&path, &damaged_versions(&fs::read(&path).unwrap())[kind]).unwrap();
        assert_eq!(doctor_status(&cluster.home, &directory, "logs.db"), "failed");
        cluster.restart();
        let shown = cluster.home.run(&["logs", &task]);
        assert!(shown.err.contains("the log store was found damaged"), "{}", shown.err);
        let (request, kind) = (json!({"logGroupName": "g"}), "ResourceNotFoundException");
        cluster.refuses("Logs_20140328.FilterLogEvents", request, kind, "found damaged");
        cluster.wait_until_connected("node", true);
        task = run(&cluster);
    }
    assert_eq!(doctor_status(&cluster.home, &directory, "logs.db.damaged"), "warning");
    assert!(metric(&cluster, "stowline_log_store_reset_time_seconds") > Some(0.0));
}

#[test]
fn damage_amid_stored_logs_is_found_by_a_write_and_groups_keep_their_settings() {
    let mut cluster = Cluster::start(Home::without_docker(), &["server"]);
    let stream = json!({"logGroupName": "g", "logStreamName": "s"});
    cluster.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": "g"}));
    cluster.call("Logs_20140328.PutRetentionPolicy", json!({"logGroupName": "g", "retentionInDays": 7}));
    stop(&mut cluster);
    let path = cluster.home.path("stowline/logs.db");
    let select = "SELECT rootpage FROM sqlite_schema WHERE name = 'log_streams'";
    let page: u32 =
        rusqlite::Connection::open(&path).unwrap().query_row(select, [], |row| row.get(0)).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[(page as usize - 1) * 4096..][..4096].fill(0xaa);
    fs::write(&path, bytes).unwrap();
    assert_eq!(doctor_status(&cluster.home, &cluster.home.path("stowline"), "logs.db"), "failed");
    cluster.restart();
    let create = || cluster.send("Logs_20140328.CreateLogStream", stream.to_string().as_bytes()).unwrap();
    wait_for("a sound log store", || create().0 == 200);
    let groups = cluster.call("Logs_20140328.DescribeLogGroups", json!({}));
    assert_eq!(pluck(&groups["logGroups"], "retentionInDays"), json!([7]));
    assert!(Path::new(&format!("{path}.damaged")).exists());
}

#[test]
fn a_damaged_copy_of_the_program_is_made_again() {
    let home = Home::without_docker();
    let mut program = b"\x7fELF\x02\x01".to_vec();
    program.resize(64, 0);
    program[16..20].copy_from_slice(&[2, 0, 0x3e, 0]);
    fs::write(home.path("program"), &program).unwrap();
    let given = format!("linux-x86_64={}", home.path("program"));
    let cluster = Cluster::start(home, &["server", "--program", &given]);
    let get = |name: &str| {
        let head = http::Request::get(format!("/programs/{name}")).body(()).unwrap().into_parts().0;
        exchange(&cluster.address, &head, b"").unwrap().1
    };
    let copy = cluster.home.path(&format!("stowline/programs/{}", get("linux-x86_64.sha256").trim()));
    fs::write(copy, "").unwrap();
    assert_eq!(get("linux-x86_64").as_bytes(), program);
}

#[test]
fn an_agent_refuses_damaged_state_and_makes_its_caches_again() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (mut agent, node) = cluster.agent("node", &[]);
    let directory = cluster.home.path("node");
    let path = |name: &str| format!("{directory}/{name}");
    let start = || cluster.home.agent(&cluster.url(), "node", &["--token", &cluster.token()]);
    let stop = |agent: &mut Process| {
        let has_joined = || {
            status::read(directory.as_ref())
                .unwrap()
                .is_some_and(|status| matches!(status.state, State::Connected { .. }))
        };
        wait_for("the agent to join", has_joined);
        agent.signal(Signal::SIGTERM);
        agent.wait_to_end();
    };
    let refuses = |name: &str| {
        let refused = start().finish();
        assert!(
            refused.code == Some(1) && refused.err.contains(&format!("{name} is damaged")),
            "{}",
            refused.err
        );
        assert_eq!(doctor_status(&cluster.home, &directory, name), "failed");
    };
    stop(&mut agent);
    let [journal, spare, location] =
        ["agent.db", "node.json", "location.json"].map(|name| fs::read(path(name)).unwrap());
    for bytes in damaged_versions(&location) {
        fs::write(path("location.json"), bytes).unwrap();
        refuses("location.json");
    }
    fs::write(path("location.json"), location).unwrap();
    for bytes in &damaged_versions(&journal)[1..] {
        fs::write(path("agent.db"), bytes).unwrap();
        refuses("agent.db");
    }
    // Either of these files alone can bring the node back, and without both it must not pass for a new one.
    fs::write(path("agent.db"), "").unwrap();
    fs::write(path("node.json"), "").unwrap();
    refuses("node.json");
    fs::remove_file(path("node.json")).unwrap();
    refuses("agent.db");
    fs::write(path("agent.db"), journal).unwrap();

    let caches = ["node.json", "metadata.json", "runtime/docker/images.json"];
    fs::create_dir_all(path("runtime/docker")).unwrap();
    for name in caches.iter().chain(&["status.json"]) {
        fs::write(path(name), &spare[..spare.len() / 2]).unwrap();
        assert_eq!(doctor_status(&cluster.home, &directory, name), "failed");
    }
    stop(&mut start());
    assert_eq!(caches.map(|name| doctor_status(&cluster.home, &directory, name)), ["warning"; 3]);
    assert_eq!(cluster.instances(""), [node]);
}
