//! What `agent --service` tells systemd.

use nix::sys::signal::Signal;

use crate::harness::Cluster;

#[test]
fn only_a_fault_that_a_restart_cannot_cure_exits_78() {
    let cluster = Cluster::server();
    let (url, token, home) = (cluster.url(), cluster.token(), &cluster.home);
    let ends_with = |code, words: &str, flags: &[&str]| {
        let common = ["agent", "--service", "--server", &url, "--token", &token];
        let finished = home.run(&[&common, flags].concat());
        assert!(finished.code == Some(code) && finished.err.contains(words), "{flags:?}: {}", finished.err);
    };
    ends_with(78, "refused", &["--cluster", "another"]);
    ends_with(78, "`memory` cannot be", &["--config", &home.file("agent.toml", "memory = 'plenty'")]);
    ends_with(78, "absent.config", &["--ecs-config", &home.path("absent.config")]);

    let (agent, _) = cluster.agent("node", &["--service"]);
    ends_with(1, "another agent is using", &["--data-dir", &home.path("node")]);
    agent.signal(Signal::SIGTERM);
    assert_eq!(agent.finish().code, Some(0));
}
