//! Starting up, configuration, and the small commands.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, Finished, Home, assert_one_line, example, loopback_address, text};

#[test]
fn a_server_that_cannot_start_says_why_in_one_line() {
    let cluster = Cluster::server();
    let (home, other) = (&cluster.home, cluster.home.path("other"));
    assert_one_line(home.run(&["server", "--listen", &loopback_address()]), 1, "another server is using");
    assert_one_line(
        home.run(&["up", "--listen", &cluster.address, "--data-dir", &other]),
        1,
        "already in use",
    );
    assert_one_line(
        home.run(&["server", "--data-dir", &home.file("file", "")]),
        1,
        "cannot create the data directory",
    );
    assert!(home.ok(&["env"]).contains(&cluster.url()), "the first server is undisturbed");
}

#[test]
fn everything_in_the_data_directory_is_its_owners_alone() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    let entries: Vec<_> = std::fs::read_dir(cluster.home.path("stowline")).unwrap().flatten().collect();
    assert!(entries.iter().any(|entry| entry.file_name() == "admin-key.json"));
    for entry in entries {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
}

#[test]
fn up_ends_cleanly_and_comes_back_as_the_same_node_with_the_facts_of_this_machine() {
    let mut cluster =
        Cluster::start(Home::without_docker(), &["up", "--attribute", "rack=r4", "--attribute", "ssd"]);
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" };
    let facts = format!(
        "attribute:ecs.os-type == linux and attribute:ecs.os-family =~ LINUX and attribute:ssd exists \
         and attribute:ecs.cpu-architecture == {architecture} and attribute:rack == r4 and agentConnected == true"
    );
    let before = cluster.instances(&facts);
    assert_eq!(before.len(), 1);
    cluster.server.signal(Signal::SIGTERM);
    stowline_testkit::wait_for("the address to be withdrawn", || {
        !std::fs::exists(cluster.home.path("stowline/endpoint.json")).unwrap()
    });
    cluster.restart();
    stowline_testkit::wait_for("the same node", || cluster.instances(&facts) == before);
}

#[test]
fn an_agent_that_is_refused_says_why_and_ends() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let (url, token) = (cluster.url(), cluster.token());
    let agent = |flags: &[&str]| cluster.home.run(&[&["agent", "--server", &url], flags].concat());
    assert_one_line(agent(&[]), 1, "token");
    assert_one_line(agent(&["--token", &token.replace('_', "_0")]), 1, "token");
    assert_one_line(agent(&["--token", &token, "--cluster", "lab"]), 1, "\"lab\"");

    let (running, instance) = cluster.agent("node", &[]);
    cluster.call("DeregisterContainerInstance", json!({"containerInstance": instance}));
    let ended = running.finish();
    assert!(ended.code == Some(1) && ended.err.contains("deregistered"), "{}", ended.err);
}

#[test]
fn clients_find_a_server_by_directory_then_by_endpoint_and_never_guess() {
    let cluster = Cluster::start(Home::new(), &["server", "--region", "eu-west-1"]);
    let mut elsewhere = Home::new();
    assert_one_line(elsewhere.run(&["token", "create"]), 1, "no server is running");
    let exports = elsewhere.ok(&["env", "--data-dir", &cluster.home.path("stowline")]);
    assert!(exports.contains("export AWS_DEFAULT_REGION=eu-west-1\n"));
    for line in exports.lines() {
        elsewhere.set(line.strip_prefix("export ").unwrap().split_once('=').unwrap());
    }
    assert_eq!(elsewhere.ok(&["token", "create", "--cluster", "lab"]).lines().count(), 1);
    assert_eq!(
        cluster.call("DescribeClusters", json!({"clusters": ["lab"]}))["clusters"][0]["status"],
        "ACTIVE"
    );
    elsewhere.set(("STOWLINE_ACCESS_KEY_ID", "wrong"));
    elsewhere.set(("STOWLINE_SECRET_ACCESS_KEY", "wrong"));
    assert_one_line(elsewhere.run(&["token", "create"]), 1, "UnrecognizedClientException");
}

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let toml = "\u{feff}region = \"from-file\"\r\naccount_id = 123456789012\r\n[attribute]\r\necs.instance-type = \"big\"\r\n";
    for (variable, flag, region) in
        [(false, false, "from-file"), (true, false, "from-variable"), (true, true, "from-flag")]
    {
        let mut home = Home::without_docker();
        let file = home.file("up.toml", toml);
        if variable {
            home.set(("STOWLINE_REGION", "from-variable"));
        }
        let arguments = ["up", "--config", &file, "--region", "from-flag"];
        let cluster = Cluster::start(home, &arguments[..if flag { 5 } else { 3 }]);
        let arn = cluster.instances("attribute:ecs.instance-type == big").remove(0);
        assert!(arn.starts_with(&format!("arn:aws:ecs:{region}:123456789012:")), "{arn}");
    }
}

#[test]
fn a_bad_setting_is_a_usage_error_that_names_its_file() {
    let home = Home::new();
    for (toml, words) in [
        ("lost-afetr = \"5s\"", "did you mean `lost-after`?"),
        ("lost-after = 5", "such as 5s"),
        ("strict-constraints = \"perhaps\"", "true or false"),
        ("region = \"open", "line 1"),
    ] {
        let Finished { code, err, .. } = home.run(&["server", "--config", &home.file("bad.toml", toml)]);
        assert!(code == Some(2) && err.contains("bad.toml") && err.contains(words), "{err}");
    }
    assert_eq!(home.run(&["frobnicate"]).code, Some(2));
}

#[test]
fn check_judges_every_file_and_prints_what_registers() {
    let home = Home::new();
    let examples = ["ordered-start.json", "web.json", "windows-iis.json"].map(example);
    let clean = home.run(&["check", &examples[0], &examples[1], &examples[2]]);
    assert_eq!((clean.code, clean.err.as_str()), (Some(0), ""));
    let mixed = home.run(&["check", &home.file("bad.json", "{"), &home.path("absent.json"), &examples[0]]);
    assert!(
        mixed.code == Some(1) && mixed.err.contains("bad.json") && mixed.err.contains("absent.json"),
        "{}",
        mixed.err
    );
    assert!(mixed.out.contains("ordered-start.json is valid"));

    let printed: Value = serde_json::from_str(&home.ok(&["check", "--print", &examples[1]])).unwrap();
    let registered = Cluster::server().call("RegisterTaskDefinition", printed.clone());
    assert_eq!(registered["taskDefinition"]["containerDefinitions"], printed["containerDefinitions"]);
    assert_eq!(text(&printed["family"]), "web");
}
