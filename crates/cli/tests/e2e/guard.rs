//! Which agents have the metadata guard, by the text of their rules. The `guard` interop suite sends packets.

use std::fs;
use std::process::Command;

use serde_json::json;
use stowline_testkit::{in_own_network, skip};

use crate::harness::{Cluster, Home, assert_one_line, toolbox};

const NFT: &str = "/usr/sbin/nft";
const STAND_IN: &str = "--metadata-address=203.0.113.254";
const WARNING: &str = "containers can reach this machine's instance metadata";

/// Returns a home whose agents are told nothing about the guard. Only a test that has its own network may use
/// it.
fn bare_home() -> Home {
    let mut home = Home::without_docker();
    home.variables.retain(|(name, _)| name != "STOWLINE_BLOCK_INSTANCE_METADATA");
    home
}

fn rules() -> String {
    String::from_utf8(Command::new(NFT).args(["list", "ruleset"]).output().unwrap().stdout).unwrap()
}

#[test]
fn a_new_root_agent_is_guarded_unasked_and_no_other_node_is() {
    if !fs::exists(NFT).unwrap() {
        return skip("nftables is not installed");
    }
    if !in_own_network("guard::a_new_root_agent_is_guarded_unasked_and_no_other_node_is") {
        return;
    }
    let cluster = Cluster::start(bare_home(), &["up"]);
    let (hello, alone) = (toolbox("a", &["echo", "hello"], json!({})), bare_home());
    alone.ok(&["run", &alone.file("task.json", json!({"family": "a", "containerDefinitions": [hello]}))]);
    assert_eq!(rules(), "");

    let rules_under = |flags: &[&str]| {
        drop(cluster.agent("node", flags));
        cluster.wait_until_connected("node", false);
        rules()
    };
    assert!(rules_under(&[]).contains("ip daddr 169.254.169.254 drop"));
    let off = cluster.home.file("off.toml", "block-instance-metadata = false");
    for flags in [&["--block-instance-metadata=false"][..], &["--config", &off]] {
        assert_eq!(rules_under(flags), "");
        assert!(rules_under(&[STAND_IN]).contains("ip daddr 203.0.113.254 drop"));
    }

    // This is the directory of a node that joined under an earlier release.
    fs::remove_file(cluster.home.path("node/guard.default")).unwrap();
    for _ in 0..2 {
        assert_eq!(rules_under(&[]), "");
    }
    assert!(rules_under(&["--block-instance-metadata", STAND_IN]).contains("203.0.113.254 drop"));
}

#[test]
fn without_nft_the_default_warns_and_only_the_flag_refuses_to_start() {
    if !in_own_network("guard::without_nft_the_default_warns_and_only_the_flag_refuses_to_start") {
        return;
    }
    let cluster = Cluster::start(bare_home(), &["server"]);
    let (url, token) = (cluster.url(), cluster.token());
    let agent = |name: &str, flag: &str| {
        let hide = r#"mount -t tmpfs tmpfs /usr/sbin; exec "$0" "$@""#;
        let wrapper = ["--mount", "sh", "-ec", hide, env!("CARGO_BIN_EXE_stowline")];
        let node = ["--data-dir", &cluster.home.path(name), "--host-name", name, flag];
        let arguments = [&wrapper[..], &["agent", "--server", &url, "--token", &token], &node].concat();
        cluster.home.spawn_program("unshare", &arguments)
    };
    let bare = agent("bare", STAND_IN);
    cluster.wait_until_connected("bare", true);
    assert!(bare.err().contains(WARNING) && bare.err().contains("install the package nftables"));

    let off = agent("off", "--block-instance-metadata=false");
    cluster.wait_until_connected("off", true);
    assert!(!off.err().contains(WARNING));
    assert_one_line(agent("asked", "--block-instance-metadata").finish(), 1, "install the package nftables");
}
