//! An EFS volume stays inside its file system, whatever other tasks do to the directories there.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use stowline_testkit::{EngineRelay, busybox_image, skip};

use crate::harness::{Cluster, shell, text};

const INSIDE: i32 = 7;

/// Makes a file system with the directory `team`, and a link beside it that leads out. Each has an exit code.
fn prepare() -> (Cluster, String) {
    let cluster = Cluster::server();
    for (directory, code) in [("efs/team", INSIDE), ("outside", 66)] {
        fs::create_dir_all(cluster.home.path(directory)).unwrap();
        cluster.home.file(&format!("{directory}/code"), code);
    }
    symlink(cluster.home.path("outside"), cluster.home.path("efs/link")).unwrap();
    let mapping = format!("fs-0123abcd={}", cluster.home.path("efs"));
    (cluster, mapping)
}

fn register(cluster: &Cluster, image: &str, efs: Value) -> String {
    let mount = json!({"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]});
    let volumes =
        json!({"networkMode": "none", "volumes": [{"name": "data", "efsVolumeConfiguration": efs}]});
    cluster.register(&[shell("app", image, "exit $(cat /data/code)", mount)], volumes)
}

#[test]
fn a_root_directory_that_is_swapped_for_a_link_during_a_start_never_leads_out() {
    let Some(image) = busybox_image() else { return };
    if !nix::unistd::geteuid().is_root() {
        return skip("only root can mount a directory for the engine");
    }
    let ((mut cluster, mapping), engine) = (prepare(), EngineRelay::start());
    let _agent = cluster.agent_on(&engine.address(), "node", &["--efs", &mapping]);
    let definition =
        register(&cluster, image, json!({"fileSystemId": "fs-0123abcd", "rootDirectory": "/team"}));
    let [team, aside, link] = ["team", "aside", "link"].map(|name| cluster.home.path(&format!("efs/{name}")));
    engine.before_start(move || {
        fs::rename(&team, aside).unwrap();
        fs::rename(link, team).unwrap();
    });
    let [during, after] = [(); 2].map(|()| cluster.task_is(&cluster.run(&definition), "STOPPED"));
    assert_eq!(during["containers"][0]["exitCode"], INSIDE, "{during:#}");
    assert!(text(&after["stoppedReason"]).contains("through a link"), "{after:#}");
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(&cluster.home.path("efs")));
}

#[test]
fn an_access_point_inside_a_mapped_file_system_may_not_be_a_link() {
    let Some(image) = busybox_image() else { return };
    let (cluster, mapping) = prepare();
    let points =
        ["team", "link"].map(|name| format!("fs-0123abcd/fsap-{name}={}/{name}", cluster.home.path("efs")));
    let _agent = cluster.agent("node", &["--efs", &format!("{mapping},{}", points.join(","))]);
    let [sound, swapped] = ["fsap-team", "fsap-link"].map(|point| {
        let efs = json!({
            "fileSystemId": "fs-0123abcd",
            "transitEncryption": "ENABLED",
            "authorizationConfig": {"accessPointId": point},
        });
        cluster.task_is(&cluster.run(&register(&cluster, image, efs)), "STOPPED")
    });
    assert_eq!(sound["containers"][0]["exitCode"], INSIDE);
    assert!(text(&swapped["stoppedReason"]).contains("through a link"), "{swapped:#}");
}
