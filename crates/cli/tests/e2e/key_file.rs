//! The key file: the ways to save it, its loss, and its rotation.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use rusqlite::Connection;
use serde_json::json;
use stowline_testkit::postgres::{self, Postgres};
use stowline_testkit::wait_for;

use crate::formats::data_directory_of_format_2;
use crate::groups::{group, recording};
use crate::harness::{Api, Cluster, Home, assert_one_line, pluck};
use crate::replicas::{leads, replica};

const NEW_KEY: &str = "fedcba9876543210fedcba9876543210";
const ANY_PORT: [&str; 3] = ["server", "--listen", "127.0.0.1:0"];

/// Stores one of each thing that is sealed, and returns a client whose access key is one of them.
fn fill(server: &Cluster) -> Api {
    for value in ["older", "newer"] {
        let request = json!({"Name": "db", "Type": "SecureString", "Value": value, "Overwrite": true});
        server.call("AmazonSSM.PutParameter", request);
    }
    server.call("secretsmanager.CreateSecret", json!({"Name": "api", "SecretString": "swordfish"}));
    server.call("Stowline_V1.CreateMetricsToken", json!({}));
    server.with_key("ci", "deployer", None)
}

fn assert_readable(api: &Api) {
    let versions = api.call("AmazonSSM.GetParameterHistory", json!({"Name": "db", "WithDecryption": true}));
    assert_eq!(pluck(&versions["Parameters"], "Value"), json!(["older", "newer"]));
    assert_eq!(
        api.call("secretsmanager.GetSecretValue", json!({"SecretId": "api"}))["SecretString"],
        "swordfish"
    );
}

/// Returns the start of each long run of Base64, which is how a sealed value is stored. Digests are in hex.
fn sealed_in(text: &str) -> BTreeSet<String> {
    let runs = text.split(|character: char| !character.is_ascii_alphanumeric() && !"+/=".contains(character));
    let sealed = runs.filter(|run| run.len() >= 56 && run.matches(char::is_uppercase).count() > 8);
    sealed.map(|run| run[..32].to_owned()).collect()
}

fn store(server: &Cluster) -> Connection {
    Connection::open(server.home.path("stowline/stowline.db")).unwrap()
}

fn sealed_rows(server: &Cluster) -> BTreeSet<String> {
    let all = "SELECT group_concat(body, ' ') FROM (
        SELECT body FROM records UNION ALL SELECT body FROM cold_rows UNION ALL SELECT value FROM constants)";
    sealed_in(&store(server).query_row(all, [], |row| row.get::<_, String>(0)).unwrap())
}

fn kept_key(directory: &str) -> String {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let [kept] = &Vec::from_iter(paths.filter(|path| path.contains(".old-")))[..] else { panic!("not one") };
    kept.clone()
}

#[test]
fn a_store_of_the_last_release_opens_however_its_key_was_saved() {
    let key = include_str!("../fixtures/server-2/store.key").trim();
    let marked = format!("\u{feff}{key} \r\n");
    for saved in [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        key.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        let home = data_directory_of_format_2();
        fs::write(home.path("stowline/store.key"), saved).unwrap();
        let server = Cluster::start(home, &["server"]);
        let secret = server.call("secretsmanager.GetSecretValue", json!({"SecretId": "shop/db"}));
        assert_eq!(secret["SecretString"], "swordfish");
    }
}

#[test]
fn an_emptied_damaged_or_missing_key_file_is_refused_by_name_with_a_way_out_that_works() {
    let mut server = Cluster::start(Home::without_docker(), &["server"]);
    let ci = fill(&server);
    server.server.kill();
    let path = server.home.path("stowline/store.key");
    let key = fs::read(&path).unwrap();
    for content in [None, Some(&[0; 65][..]), Some(&key[..40]), Some(&[])] {
        content.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        for flags in [&[][..], &["--key-file", &path]] {
            let refused = server.home.run(&[&ANY_PORT, flags].concat());
            assert!(refused.err.contains(&path) && refused.err.contains("--replace-key"), "{}", refused.err);
            assert_one_line(refused, 1, "put back a copy");
        }
        assert_eq!(fs::read(&path).ok().as_deref(), content);
    }
    fs::write(&path, &key).unwrap();
    server.restart();
    assert_readable(&ci);

    fs::write(&path, "").unwrap();
    server.home.set(("STOWLINE_REPLACE_KEY", "true"));
    server.restart();
    ci.refuses("ListClusters", "{}", "UnrecognizedClientException", "no such access key");
}

#[test]
fn a_rotation_on_sqlite_leaves_nothing_under_the_old_key_and_disturbs_no_machine() {
    let mut server = recording();
    let ci = fill(&server);
    let pool = group("pool", json!({"minimum": 1}));
    server.apply_group(&pool);
    server.apply_group(&group("deleted", json!({})));
    server.home.ok(&["group", "delete", "deleted"]);
    let machines = server.wait_for_machines("pool", &["JOINING"]);
    let (home, before) = (&server.home, sealed_rows(&server));
    assert!(before.len() >= 9, "{before:?}");
    home.ok(&["backup", &home.path("backup")]);

    home.ok(&["key-file", "rotate"]);
    let files =
        ["", "-wal"].map(|ending| fs::read(home.path(&format!("stowline/stowline.db{ending}"))).unwrap());
    let files = String::from_utf8_lossy(&files.concat()).into_owned();
    assert_eq!(before.iter().find(|sealed| files.contains(*sealed)), None);
    assert_readable(&ci);
    assert!(home.ok(&["audit"]).contains("RotateKeyFile"));

    let (old, new) = (kept_key(&home.path("stowline")), home.path("stowline/store.key"));
    let restore = |key| {
        home.run(&["restore", &home.path("backup"), "--data-dir", &home.path("copy"), "--key-file", key])
    };
    assert_one_line(restore(&new), 1, "is not the key file");
    assert_eq!(restore(&old).code, Some(0));

    server.server.kill();
    assert_one_line(server.home.run(&[&ANY_PORT[..], &["--key-file", &old]].concat()), 1, "does not hold");
    fs::remove_file(old).unwrap();
    server.restart();
    assert_readable(&ci);
    assert_eq!(server.apply_group(&pool)["outcome"], "UNCHANGED");
    assert_eq!(server.wait_for_machines("pool", &["JOINING"]), machines);
    server.home.ok(&["group", "delete", "pool", "--force"]);
    wait_for("the machine to be terminated", || server.recorded().is_empty());
}

#[test]
fn a_rotation_that_a_crash_cuts_short_is_finished_at_the_next_start() {
    let mut server = Cluster::start(Home::without_docker(), &["server"]);
    let (ci, before) = (fill(&server), sealed_rows(&server));
    // Only the value of a secret is stored as a bare string.
    let stop = "CREATE TRIGGER stop BEFORE INSERT ON cold_rows WHEN json_type(new.body) = 'text'
        BEGIN SELECT raise(FAIL, 'stopped halfway'); END";
    store(&server).execute_batch(stop).unwrap();
    assert_one_line(server.home.run(&["key-file", "rotate"]), 1, "stopped halfway");
    assert_readable(&ci);
    server.server.kill();
    assert_eq!(sealed_rows(&server).intersection(&before).count(), 1);

    // The files are put back as if the crash had also come before they were moved.
    let (key, next) = (server.home.path("stowline/store.key"), server.home.path("stowline/store.key.new"));
    fs::rename(&key, &next).unwrap();
    fs::rename(kept_key(&server.home.path("stowline")), &key).unwrap();
    store(&server).execute_batch("DROP TRIGGER stop").unwrap();
    server.restart();
    assert_readable(&ci);
    server.server.wait_to_print("the rotation of the key file is finished");
    assert!(sealed_rows(&server).is_disjoint(&before) && !Path::new(&next).exists());
    server.restart();
    assert_readable(&ci);
}

#[test]
fn a_store_with_an_unknown_table_is_served_but_keeps_its_key() {
    let mut server = Cluster::start(Home::without_docker(), &["server"]);
    let (ci, before) = (fill(&server), sealed_rows(&server));
    server.server.kill();
    store(&server).execute_batch("INSERT INTO records VALUES ('table/certificates/a', '{}')").unwrap();
    server.restart();
    assert_one_line(server.home.run(&["key-file", "rotate"]), 1, "has the table certificates");
    assert_readable(&ci);
    assert_eq!(sealed_rows(&server), before);
}

#[test]
fn servers_on_postgresql_rotate_under_a_client_that_sees_no_failure() {
    let Some(database) = Postgres::start() else { return };
    let url = database.url();
    let start = || replica(&url, &["--lease-time", "10m"]);
    let (leader, follower) = (start(), start());
    let ci = fill(&leader);
    let clients = [&leader, &follower].map(|server| Api { address: server.address.clone(), ..ci.clone() });
    let dump = || database.client("pg_dump").arg(postgres::USER).output().unwrap().stdout;
    let sealed = || sealed_in(&String::from_utf8(dump()).unwrap());
    let (before, is_done) = (sealed(), AtomicBool::new(false));
    assert!(before.len() >= 7, "{before:?}");
    let rotate = || follower.home.run(&["key-file", "rotate"]);

    let steps = || {
        assert_one_line(rotate(), 1, &leader.home.path("key.new"));
        leader.home.file("key.new", NEW_KEY);
        assert_one_line(rotate(), 1, &format!("{}, cannot read the key file", follower.url()));
        follower.home.file("key.new", NEW_KEY);
        let absent = start();
        absent.server.signal(Signal::SIGSTOP);
        let rotated = rotate();
        assert_eq!(rotated.code, Some(0), "{}", rotated.err);
        absent
    };
    let absent = std::thread::scope(|scope| {
        let keep_asking = |(index, client): (usize, _)| {
            let (client, is_done): (&Api, _) = (client, &is_done);
            scope.spawn(move || {
                for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    assert_readable(client);
                    let name = format!("/written/{index}/{round}");
                    client.call(
                        "AmazonSSM.PutParameter",
                        json!({"Name": name, "Type": "String", "Value": "x"}),
                    );
                }
            });
        };
        clients.iter().enumerate().for_each(keep_asking);
        let outcome = scope.spawn(steps).join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap()
    });
    assert!(sealed().is_disjoint(&before));

    // A server that missed the rotation goes on forwarding, and takes the key once it is there.
    absent.server.signal(Signal::SIGCONT);
    absent.server.wait_to_print("copy the new key file to");
    assert_readable(&absent);
    absent.home.file("key.new", NEW_KEY);
    for server in [&leader, &follower, &absent] {
        wait_for("the file to be moved", || fs::read_to_string(server.home.path("key")).unwrap() == NEW_KEY);
    }
    drop(absent);

    let old = kept_key(&leader.home.path(""));
    let stale = Home::new().run(&[&ANY_PORT[..], &["--store", &url, "--key-file", &old]].concat());
    assert_one_line(stale, 1, "does not hold");
    leader.server.signal(Signal::SIGTERM);
    wait_for("the follower to lead", || leads(&follower));
    assert_readable(&clients[1]);
    let mut request = json!({"Path": "/written", "Recursive": true});
    loop {
        let mut page = follower.call("AmazonSSM.GetParametersByPath", request.clone());
        assert!(pluck(&page["Parameters"], "Value").as_array().unwrap().iter().all(|value| value == "x"));
        request["NextToken"] = page["NextToken"].take();
        if request["NextToken"].is_null() {
            break;
        }
    }
}
