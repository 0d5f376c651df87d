//! Backup and restore.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_model::time::Timestamp;
use stowline_testkit::postgres::Postgres;
use stowline_testkit::{docker_available, engine, wait_for};

use crate::harness::{Cluster, Home, assert_one_line, merged, pluck, text, toolbox};

const SECRET: &str = "open sesame";

/// Returns every file below a directory, with its bytes.
pub(crate) fn files_in(directory: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() { files_in(path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
        })
        .collect()
}

fn server() -> Cluster {
    Cluster::start(Home::without_docker(), &["server"])
}

fn clusters(cluster: &Cluster) -> Vec<String> {
    let arns = cluster.call("ListClusters", json!({}))["clusterArns"].take();
    arns.as_array().unwrap().iter().map(|arn| text(arn).rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn a_cluster_moves_to_postgresql_and_into_a_new_directory_with_its_keys_secrets_and_nodes() {
    let Some(postgres) = Postgres::start() else { return };
    let mut cluster = server();
    let _nodes = cluster.simulate(json!([{"count": 1, "cpu": 1024, "memory": 1024}]));
    let task = cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
    cluster.task_is(&task, "RUNNING");
    cluster.call("AmazonSSM.PutParameter", json!({"Name": "door", "Type": "SecureString", "Value": SECRET}));
    let stream = json!({"logGroupName": "group", "logStreamName": "stream"});
    let now = Timestamp::from(SystemTime::now());
    let events = merged(stream.clone(), json!({"logEvents": [{"timestamp": now, "message": "a\0é"}]}));
    cluster.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": "group"}));
    cluster.call("Logs_20140328.CreateLogStream", stream.clone());
    cluster.call("Logs_20140328.PutLogEvents", events);
    let is_whole = |cluster: &Cluster| {
        assert_eq!(
            cluster.call("Logs_20140328.GetLogEvents", stream.clone())["events"][0]["message"],
            "a\0é"
        );
        let door = cluster.call("AmazonSSM.GetParameter", json!({"Name": "door", "WithDecryption": true}));
        assert_eq!(door["Parameter"]["Value"], SECRET);
        wait_for("the node", || cluster.instances("agentConnected == true").len() == 1);
        assert_eq!(cluster.task(&task)["lastStatus"], "RUNNING");
    };
    let (file, key) = (cluster.home.path("file"), cluster.home.path("saved.key"));
    fs::copy(cluster.home.path("stowline/store.key"), &key).unwrap();

    assert!(cluster.home.run(&["backup", &file]).err.contains("key file is not in it"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let written = fs::read_to_string(&file).unwrap();
    for private in [SECRET, &cluster.key.secret_access_key, fs::read_to_string(&key).unwrap().trim()] {
        assert!(!written.contains(private));
    }
    cluster.home.ok(&["restore", &file, "--store", &postgres.url(), "--key-file", &key]);
    cluster.home.set(("STOWLINE_STORE", &postgres.url()));
    cluster.restart();
    is_whole(&cluster);
    assert_one_line(cluster.home.run(&["restore", &file, "--replace"]), 1, "a server is using postgres://");
    let drill = ["restore", &file, "--replace", "--data-dir", &cluster.home.path("drill")];
    assert_one_line(cluster.home.run(&drill), 1, "give only one");

    cluster.call("CreateCluster", json!({"clusterName": "later"}));
    cluster.home.ok(&["backup", &file]);
    cluster.server.signal(Signal::SIGTERM);
    let is_occupied = || cluster.home.run(&["restore", &file]).err.contains("pass --replace");
    wait_for("the lease to be given up", is_occupied);
    cluster.server.kill();
    cluster.home.variables.pop();
    fs::remove_dir_all(cluster.home.path("stowline")).unwrap();
    cluster.home.ok(&["restore", &file, "--key-file", &key]);
    cluster.restart();
    is_whole(&cluster);
    assert_eq!(clusters(&cluster), ["default", "later"]);
    cluster.token();

    cluster.home.ok(&["backup", &file, "--no-logs"]);
    cluster.server.kill();
    assert!(cluster.home.ok(&["restore", &file, "--replace"]).contains("without stored logs"));
    cluster.restart();
    assert_eq!(cluster.call("Logs_20140328.DescribeLogGroups", json!({}))["logGroups"], json!([]));
    cluster.call("Logs_20140328.CreateLogGroup", json!({"logGroupName": "group"}));
    assert_eq!(clusters(&cluster), ["default", "later"]);
}

#[test]
fn a_restore_that_is_refused_changes_nothing_and_one_that_replaces_keeps_the_old_files() {
    let (source, mut target) = (server(), server());
    source.call("CreateCluster", json!({"clusterName": "source"}));
    target.call("CreateCluster", json!({"clusterName": "target"}));
    let (file, key) = (source.home.path("file"), source.home.path("stowline/store.key"));
    source.home.ok(&["backup", &file]);
    assert_one_line(target.home.run(&["restore", &file, "--replace"]), 1, "another server is using");

    target.server.kill();
    let (home, good) = (&target.home, fs::read_to_string(&file).unwrap());
    let before = files_in(home.path("stowline"));
    for (arguments, words) in [
        (&[&file[..]][..], "pass --replace"),
        (&[&file, "--replace", "--key-file", &home.path("stowline/store.key")], "is not the key file"),
        (&[&file, "--replace", "--key-file", "/no/such.key"], "cannot read the key file"),
        (&[&home.file("cut", &good[..good.len() / 2]), "--replace"], "cut short"),
        (&[&home.file("damaged", good.replace("source", "sourse")), "--replace"], "checksum"),
        (&[&home.file("newer", good.replace("backup 1", "backup 2")), "--replace"], "run the newer release"),
        (&[&home.path("stowline/stowline.db"), "--replace"], "not written by `stowline backup`"),
        (&[&home.path("stowline"), "--replace"], "not an ordinary file"),
        (&[&file, "--replace", "--store", "mysql://db"], "postgres://"),
    ] {
        assert_one_line(home.run(&[&["restore"], arguments].concat()), 1, words);
        assert!(files_in(home.path("stowline")) == before, "{words}");
    }
    let keyless = home.run(&["restore", &file, "--data-dir", &home.path("keyless")]);
    assert!(keyless.code == Some(0) && keyless.err.contains("no key file was checked"), "{}", keyless.err);
    let told = home.ok(&["restore", &file, "--data-dir", &home.path("keyless"), "--replace", "--json"]);
    let mut told: serde_json::Value = serde_json::from_str(&told).unwrap();
    assert!(told["takenAt"].take().is_number());
    for list in ["stillRevoked", "revived"] {
        assert_eq!(told.as_object_mut().unwrap().remove(list), Some(json!([])));
    }
    let [into, aside] = ["keyless", "keyless/replaced-1"].map(|name| home.path(name));
    assert_eq!(
        told,
        json!({"takenAt": null, "withLogs": true, "into": into, "replacedFilesIn": aside, "keyChecked": false})
    );

    assert!(home.ok(&["restore", &file, "--replace", "--key-file", &key]).contains("replaced-1"));
    let aside = Home::without_docker();
    fs::rename(home.path("stowline/replaced-1"), aside.path("stowline")).unwrap();
    assert_eq!(clusters(&Cluster::start(aside, &["server"])), ["default", "target"]);
    target.restart();
    target.api.key = source.key.clone();
    assert_eq!(clusters(&target), ["default", "source"]);
}

#[test]
fn a_backup_that_fails_leaves_the_earlier_file() {
    let mut cluster = server();
    fs::create_dir(cluster.home.path("backups")).unwrap();
    let file = cluster.home.file("backups/file", "earlier");
    for (path, words) in [
        (cluster.home.path("backups"), "not an ordinary file"),
        (cluster.home.path("missing/file"), "there is no directory"),
        (cluster.home.path("stowline/stowline.db"), "would replace a database"),
        (cluster.home.path("stowline/store.key"), "would replace a database"),
    ] {
        assert_one_line(cluster.home.run(&["backup", &path]), 1, words);
    }
    // Definitions are the last table to be copied, so the reply has begun when the server fails.
    let bulk = json!({"environment": [{"name": "BULK", "value": "x".repeat(30_000)}]});
    (0..4).for_each(|_| drop(cluster.register(&[toolbox("app", &["pause"], bulk.clone())], json!({}))));
    let database = rusqlite::Connection::open(cluster.home.path("stowline/stowline.db")).unwrap();
    database.execute_batch("UPDATE audit SET body = CAST(x'ff' AS TEXT)").unwrap();
    assert_one_line(cluster.home.run(&["backup", &file]), 1, "no backup was written");
    cluster.home.set(("STOWLINE_ACCESS_KEY_ID", "nobody"));
    cluster.home.set(("STOWLINE_SECRET_ACCESS_KEY", "wrong"));
    assert_one_line(cluster.home.run(&["backup", &file]), 1, "UnrecognizedClientException");
    assert_eq!(files_in(cluster.home.path("backups")), [(file.into(), b"earlier".to_vec())].into());
}

#[test]
fn restoring_an_old_backup_stops_no_container_and_repeats_no_task() {
    if !docker_available() {
        return;
    }
    let mut cluster = Cluster::start(Home::new(), &["server", "--settle-time", "1s"]);
    let flags = ["--cleanup-wait", "1s"];
    let (old_node, old_instance) = cluster.agent("old", &flags);
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    let container = |task: &Value| text(&task["containers"][0]["runtimeId"]).to_owned();
    let start_on = |cluster: &Cluster, instance: &str| {
        let reply = cluster
            .call("StartTask", json!({"taskDefinition": definition, "containerInstances": [instance]}));
        cluster.task_is(text(&reply["tasks"][0]["taskArn"]), "RUNNING")
    };
    let service_task = |cluster: &Cluster, other_than: &Value| {
        let listed = || cluster.call("ListTasks", json!({"serviceName": "web"}))["taskArns"][0].clone();
        wait_for("the service's task", || !listed().is_null() && listed() != other_than["taskArn"]);
        cluster.task_is(text(&listed()), "RUNNING")
    };
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1}),
    );
    let replaced = service_task(&cluster, &Value::Null);
    let [kept, finished] = [(); 2].map(|()| start_on(&cluster, &old_instance));
    let file = cluster.home.path("file");
    cluster.home.ok(&["backup", &file]);

    for task in [&replaced, &finished] {
        cluster.call("StopTask", json!({"task": task["taskArn"]}));
    }
    let replacement = service_task(&cluster, &replaced);
    let unknown = start_on(&cluster, &old_instance);
    let (mut new_node, new_instance) = cluster.agent("new", &flags);
    let on_new_node = start_on(&cluster, &new_instance);
    for task in [&replaced, &finished] {
        wait_for("the node to clean up", || engine::inspect(&container(task)).is_none());
    }
    let states = || {
        [&kept, &replacement, &unknown, &on_new_node].map(|task| {
            let state = engine::inspect(&container(task)).unwrap()["State"].take();
            assert_eq!(state["Running"], true);
            state
        })
    };
    let before = states();

    cluster.server.kill();
    cluster.home.ok(&["restore", &file, "--replace"]);
    cluster.restart();
    for task in [&replaced, &finished] {
        let ended = cluster.task_is(text(&task["taskArn"]), "STOPPED");
        assert!(text(&ended["stoppedReason"]).contains("backup"), "{ended}");
    }
    assert_ne!(service_task(&cluster, &replaced)["taskArn"], replacement["taskArn"]);
    for task in [&replacement, &unknown] {
        old_node.wait_to_print(&format!(
            "does not know task {}",
            text(&task["taskArn"]).rsplit('/').next().unwrap()
        ));
    }
    new_node.wait_to_print("restored from a backup");
    new_node.kill();
    let new_node = cluster.home.agent(&cluster.url(), "new", &["--token", &cluster.token()]);
    let rejoined = cluster.wait_until_connected("new", true);
    new_node.wait_to_print("does not know task");
    start_on(&cluster, &rejoined);
    let stranded = |arguments: &[&str]| -> Value {
        serde_json::from_str(&cluster.home.ok(&[&["tasks", "stranded", "--json"], arguments].concat()))
            .unwrap()
    };
    let arns = |tasks: &[&Value]| Value::from_iter(tasks.iter().map(|task| task["taskArn"].clone()));
    wait_for("the list", || {
        pluck(&stranded(&[]), "taskArn") == arns(&[&replacement, &unknown, &on_new_node])
    });
    assert_eq!(pluck(&stranded(&["--node", "new"]), "taskArn"), arns(&[&on_new_node]));
    let first = cluster.call("Stowline_V1.ListStrandedTasks", json!({"maxResults": 2}));
    let rest = cluster.call("Stowline_V1.ListStrandedTasks", json!({"nextToken": first["nextToken"]}));
    assert_eq!(pluck(&rest["tasks"], "taskArn"), arns(&[&on_new_node]));
    assert!(definition.ends_with(text(&rest["tasks"][0]["taskDefinition"])));
    for command in ["status", "doctor"] {
        assert!(cluster.home.run(&[command]).out.contains("3 stranded by a restore"), "{command}");
    }
    assert_eq!(cluster.home.run(&["tasks", "stranded", "--stop"]).code, Some(2));
    for name in [text(&kept["taskArn"]), ""] {
        let both = ["tasks", "stranded", "--stop", text(&unknown["taskArn"]), name];
        assert_one_line(cluster.home.run(&both), 1, "is stranded; see");
    }
    assert_one_line(cluster.home.run(&["tasks", "stranded", "--stop", "--service", "wbe"]), 1, "\"wbe\"");
    assert_one_line(cluster.home.run(&["stop", text(&unknown["taskArn"])]), 1, "a restore has stranded");
    let failing = cluster.register(&[toolbox("app", &["sleep", "0", "3"], json!({}))], json!({}));
    let failed =
        cluster.call("StartTask", json!({"taskDefinition": failing, "containerInstances": [rejoined]}));
    let failed = text(&failed["tasks"][0]["taskArn"]);
    cluster.task_is(failed, "STOPPED");
    assert!(cluster.home.run(&["why", failed]).out.contains("1 stranded task"));
    let known = cluster.call("Stowline_V1.StopStrandedTasks", json!({"tasks": [kept["taskArn"]]}));
    assert_eq!(known["tasks"], json!([]));
    assert_eq!(states(), before);

    let web = "arn:aws:ecs:us-east-1:000000000000:service/default/web";
    assert_eq!(pluck(&stranded(&["--service", web, "--stop"]), "taskArn"), arns(&[&replacement]));
    wait_for("the extra copy to go", || engine::inspect(&container(&replacement)).is_none());
    assert_eq!(pluck(&stranded(&[]), "taskArn"), arns(&[&unknown, &on_new_node]));
    assert!(cluster.home.ok(&["tasks", "stranded", "--all", "--stop"]).starts_with("Stopping 2 tasks"));
    for task in [&unknown, &on_new_node] {
        let runs =
            || engine::inspect(&container(task)).is_some_and(|state| state["State"]["Running"] == true);
        wait_for("a stranded task to stop", || !runs());
    }
    assert_eq!(stranded(&[]), json!([]));

    cluster.call("StopTask", json!({"task": kept["taskArn"]}));
    assert_eq!(cluster.task_is(text(&kept["taskArn"]), "STOPPED")["containers"][0]["exitCode"], 0);
}
