//! What a restore does with credentials that were revoked after its backup.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::postgres::Postgres;
use stowline_testkit::wait_for;

use crate::console::Browser;
use crate::harness::{Api, Cluster, Home, exchange, pluck, text, toolbox};

fn server() -> Cluster {
    Cluster::start(Home::without_docker(), &["server"])
}

fn works(api: &Api) -> bool {
    api.send("ListClusters", b"{}").unwrap().0 == 200
}

fn opens(cluster: &Cluster, path: &str, token: &Value) -> bool {
    let request = http::Request::get(path).header("authorization", format!("Bearer {}", text(token)));
    exchange(&cluster.address, &request.body(()).unwrap().into_parts().0, b"").unwrap().0 == 200
}

fn backup(cluster: &Cluster, name: &str) -> String {
    cluster.home.ok(&["backup", &cluster.home.path(name)]);
    cluster.home.path(name)
}

fn revoke(cluster: &Cluster, key: &str) {
    cluster.call("Stowline_V1.RevokeAccessKey", json!({"key": key}));
}

/// Restores while the server is stopped, after `meanwhile`. Returns what the command printed.
fn restore(cluster: &mut Cluster, file: &str, meanwhile: impl FnOnce(&Home)) -> String {
    cluster.server.signal(Signal::SIGTERM);
    cluster.server.wait_to_end();
    meanwhile(&cluster.home);
    let printed = cluster.home.ok(&["restore", file, "--replace"]);
    cluster.restart();
    let directory = cluster.home.path("stowline");
    cluster.api.key = stowline_trust::data_dir::admin_key(directory.as_ref()).unwrap().unwrap();
    printed
}

fn carries_every_kind(mut cluster: Cluster) {
    let (mut agent, node) = cluster.agent("stolen", &[]);
    let task = cluster.launch(&[toolbox("app", &["pause"], json!({}))]);
    cluster.task_is(&task, "RUNNING");
    // The agent never hears that it was deregistered.
    agent.kill();
    let _other = cluster.agent("honest", &[]);
    let [kept, revoked] = ["kept", "leaked"].map(|name| cluster.with_key(name, "deployer", None));
    let tokens = |operation: &str| [(); 2].map(|()| cluster.call(operation, json!({}))["token"].take());
    let [feed, metrics] = ["Stowline_V1.CreateFeedToken", "Stowline_V1.CreateMetricsToken"].map(tokens);
    let (join, single) = (cluster.token(), cluster.home.ok(&["token", "create", "--uses", "1"]));
    let (first_admin, console) = (cluster.api.clone(), Browser::signed_in(&kept));
    let file = backup(&cluster, "file");

    let late = cluster.home.agent(&cluster.url(), "late", &["--token", single.trim()]);
    cluster.wait_until_connected("late", true);
    drop(late);
    console.post("/console/sign-out", "");
    cluster.call("Stowline_V1.RevokeJoinToken", json!({"token": join}));
    cluster.call("Stowline_V1.RevokeFeedTokens", json!({"token": feed[1]}));
    cluster.call("Stowline_V1.RevokeMetricsTokens", json!({"token": metrics[1]}));
    cluster.call("DeregisterContainerInstance", json!({"containerInstance": node, "force": true}));
    ["leaked", "admin"].into_iter().for_each(|key| revoke(&cluster, key));

    for _ in 0..2 {
        let printed = restore(&mut cluster, &file, |_| {});
        assert_eq!([&cluster.api, &kept, &revoked, &first_admin].map(works), [true, true, false, false]);
        assert!(!console.is_signed_in());
        for (path, tokens) in [("/feeds/default/traefik", &feed), ("/metrics", &metrics)] {
            assert_eq!(tokens.each_ref().map(|token| opens(&cluster, path, token)), [true, false], "{path}");
        }
        assert!(
            printed.contains("stay so:\n  access keys: leaked\n")
                && printed.contains("nodes' keys: stolen\n")
        );
        assert!(!printed.contains("revoke those again"), "{printed}");
        assert_eq!(cluster.task(&task)["lastStatus"], "STOPPED");
    }
    cluster.wait_until_connected("honest", true);
    for (name, flags, words) in [
        ("stolen", &[][..], "deregistered"),
        ("new", &["--token", &join], "has been revoked"),
        ("newer", &["--token", single.trim()], "used up"),
    ] {
        cluster.home.agent(&cluster.url(), name, flags).wait_to_print(words);
    }
}

#[test]
fn a_restore_over_sqlite_carries_every_kind_of_revocation_forward() {
    carries_every_kind(server());
}

#[test]
fn a_restore_over_postgresql_carries_every_kind_of_revocation_forward() {
    let Some(database) = Postgres::start() else { return };
    let mut home = Home::without_docker();
    home.set(("STOWLINE_STORE", &database.url()));
    home.set(("STOWLINE_KEY_FILE", &home.file("key", "0123456789abcdef".repeat(2))));
    carries_every_kind(Cluster::start(home, &["server"]));
}

#[test]
fn going_back_and_forth_between_backups_revives_no_key_and_loses_none() {
    let mut cluster = server();
    let early = cluster.with_key("early", "deployer", None);
    let monday = backup(&cluster, "monday");
    let [kept, leaked] = ["kept", "leaked"].map(|name| cluster.with_key(name, "deployer", None));
    let tuesday = backup(&cluster, "tuesday");
    revoke(&cluster, "leaked");
    restore(&mut cluster, &monday, |_| {});
    revoke(&cluster, "early");
    restore(&mut cluster, &tuesday, |_| {});
    assert_eq!([&early, &kept, &leaked].map(works), [false, true, false]);
}

#[test]
fn revocations_are_carried_across_a_rotation_of_the_key_file() {
    let mut cluster = server();
    let [kept, leaked] = ["kept", "leaked"].map(|name| cluster.with_key(name, "deployer", None));
    let (first_admin, file) = (cluster.api.clone(), backup(&cluster, "file"));
    cluster.home.ok(&["key-file", "rotate"]);
    ["leaked", "admin"].into_iter().for_each(|key| revoke(&cluster, key));
    restore(&mut cluster, &file, |_| {});
    assert_eq!([&cluster.api, &kept, &leaked, &first_admin].map(works), [true, true, false, false]);
}

#[test]
fn a_restore_across_a_rotation_takes_no_admin_key_from_a_server_that_missed_its_revocation() {
    let Some(database) = Postgres::start() else { return };
    let (mut home, old_key) = (Home::without_docker(), "0123456789abcdef".repeat(2));
    let key_file = home.file("key", &old_key);
    fs::set_permissions(&key_file, fs::Permissions::from_mode(0o600)).unwrap();
    home.set(("STOWLINE_STORE", &database.url()));
    home.set(("STOWLINE_KEY_FILE", &key_file));
    let mut cluster = Cluster::start(home, &["server"]);
    let (first_admin, file) = (cluster.api.clone(), backup(&cluster, "file"));
    let stale = fs::read_to_string(cluster.home.path("stowline/admin-key.json")).unwrap();
    revoke(&cluster, "admin");
    cluster.home.file("key.new", "fedcba9876543210".repeat(2));
    cluster.home.ok(&["key-file", "rotate"]);
    wait_for("the new key file", || fs::read_to_string(&key_file).unwrap() != old_key);
    assert_eq!(fs::metadata(&key_file).unwrap().permissions().mode() & 0o777, 0o600);
    restore(&mut cluster, &file, |home| {
        home.file("key", &old_key);
        home.file("stowline/admin-key.json", &stale);
    });
    assert_eq!([&cluster.api, &first_admin].map(works), [true, false]);
}

#[test]
fn a_restore_lists_the_keys_that_no_store_can_vouch_for() {
    let mut cluster = server();
    let early = cluster.with_key("early", "deployer", None);
    let monday = backup(&cluster, "monday");
    let late = cluster.with_key("late", "deployer", None);
    let tuesday = backup(&cluster, "tuesday");
    let elsewhere =
        cluster.home.ok(&["restore", &tuesday, "--data-dir", &cluster.home.path("new"), "--json"]);
    let revived = pluck(&serde_json::from_str::<Value>(&elsewhere).unwrap()["revived"], "name");
    assert!(["admin", "early", "late"].iter().all(|name| revived.as_array().unwrap().contains(&json!(name))));

    let damage = |home: &Home| fs::write(home.path("stowline/stowline.db"), "damaged").unwrap();
    let printed = restore(&mut cluster, &monday, damage);
    assert!(printed.contains("revoke those again:\n  access keys: early, admin\n"), "{printed}");

    // This store never had the later key, so its absence says nothing.
    revoke(&cluster, "early");
    let printed = restore(&mut cluster, &tuesday, |_| {});
    assert!(printed.contains("revoke those again:\n  access keys: late, admin\n"), "{printed}");
    assert_eq!([&early, &late].map(works), [false, true]);
}
