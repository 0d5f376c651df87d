//! A deployment runs one build of each image, wherever the tag goes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};
use stowline_testkit::{Registry, busybox, busybox_image, engine, unique};

use crate::harness::{Cluster, Home, Process, merged, pluck, text};
use crate::services::{IDLE, arn, inspect};

/// A local image is in no registry. It is removed when dropped, which must be after its containers.
pub(crate) struct LocalImage {
    pub(crate) name: String,
    id: String,
}

impl LocalImage {
    /// Copies files of this machine into the busybox image, and runs a script there.
    pub(crate) fn build(files: &[PathBuf], script: &str) -> Self {
        let name = unique("stowline-test");
        let _builder = engine::CleanupGuard::label("builds", &name);
        let binds = Vec::from_iter(files.iter().map(|file| format!("{0}:/host{0}:ro", file.display())));
        let builder = json!({
            "Image": busybox(),
            "Cmd": ["sh", "-ec", format!("mkdir -p /host; cp -a /host/. /; {script}")],
            "Labels": {"builds": name},
            "HostConfig": {"Binds": binds, "NetworkMode": "none"},
        });
        let post = |path: String, body: Option<&Value>| {
            let (status, answer) = engine::request("POST", &path, body);
            assert!(status < 300, "{path}: {answer}");
            answer
        };
        post(format!("/containers/create?name={name}"), Some(&builder));
        post(format!("/containers/{name}/start"), None);
        assert_eq!(post(format!("/containers/{name}/wait"), None)["StatusCode"], 0, "{script}");
        let id = text(&post(format!("/commit?container={name}&repo={name}"), None)["Id"]).to_owned();
        Self { name, id }
    }
}

impl Drop for LocalImage {
    fn drop(&mut self) {
        engine::request("DELETE", &format!("/images/{}?force=1", self.id), None);
    }
}

/// Moves the tag to a new build that works, and returns its digest.
fn push(registry: &Registry) -> String {
    registry.publish_with("app:live", &json!({"Cmd": ["sh", "-c", IDLE]}));
    registry.digest("app:live")
}

/// Starts a cluster whose agent pulls for every task, as ECS's does.
fn cluster() -> (Cluster, Process) {
    let mut home = Home::new();
    home.set(("ECS_IMAGE_PULL_BEHAVIOR", "default"));
    let cluster = Cluster::start(home, &["server", "--settle-time", "0s"]);
    let (agent, _) = cluster.agent("first", &[]);
    (cluster, agent)
}

fn container(name: &str, image: &str, more: Value) -> Value {
    merged(json!({"name": name, "image": image, "memory": 64}), more)
}

/// Returns the digests that the service's first containers report, after checking them against the engine.
fn digests(cluster: &Cluster) -> BTreeSet<String> {
    let digest = |task: &Value| {
        let digest = text(&task["containers"][0]["imageDigest"]).to_owned();
        let image = engine::inspect_image(text(&inspect(task)["Image"])).unwrap();
        assert!(image["RepoDigests"].to_string().contains(&digest), "{digest}: {image}");
        digest
    };
    cluster.deployed("web").iter().map(digest).collect()
}

/// Returns the digests that the service's current revision shows, one for each container.
fn described_digests(cluster: &Cluster) -> Value {
    let arns = pluck(&cluster.service("web")["currentServiceRevisions"], "arn");
    let described = cluster.call("DescribeServiceRevisions", json!({"serviceRevisionArns": arns}));
    pluck(&described["serviceRevisions"][0]["containerImages"], "imageDigest")
}

#[test]
fn a_deployment_keeps_its_build_when_the_tag_moves_and_the_server_restarts() {
    let Some(_) = busybox_image() else { return };
    let (registry, (mut cluster, _first)) = (Registry::start(), cluster());
    let pinned = push(&registry);
    let definition =
        cluster.register(&[container("app", &registry.reference("app:live"), json!({}))], json!({}));
    cluster.create("web", &definition, json!({"desiredCount": 1}));
    cluster.deployed("web");

    let newer = push(&registry);
    cluster.update("web", json!({"desiredCount": 2}));
    assert_eq!(digests(&cluster), [pinned.clone()].into());

    // With no task left, only the store knows the build.
    cluster.update("web", json!({"desiredCount": 0}));
    for task in cluster.tasks_in("web", "STOPPED").iter().chain(&cluster.tasks_of("web")) {
        cluster.task_is(arn(task), "STOPPED");
    }
    cluster.restart();
    let _second = cluster.agent("second", &[]);
    cluster.update("web", json!({"desiredCount": 2}));
    assert_eq!(digests(&cluster), [pinned.clone()].into());
    assert_eq!(described_digests(&cluster), json!([pinned]));

    cluster.force("web");
    assert_eq!(digests(&cluster), [newer.clone()].into());
    assert_eq!(described_digests(&cluster), json!([newer]));
}

#[test]
fn a_rollback_runs_the_old_build_though_the_tag_names_the_bad_one() {
    let Some(_) = busybox_image() else { return };
    let (registry, (cluster, _agent)) = (Registry::start(), cluster());
    let good = push(&registry);
    let definition =
        cluster.register(&[container("app", &registry.reference("app:live"), json!({}))], json!({}));
    // The good task stops first, so the rollback has to start another.
    let deployment = json!({
        "minimumHealthyPercent": 0, "maximumPercent": 100,
        "deploymentCircuitBreaker": {"enable": true, "rollback": true},
    });
    cluster.create("web", &definition, json!({"desiredCount": 1, "deploymentConfiguration": deployment}));
    let old = cluster.deployed("web").remove(0);

    registry.publish_with("app:live", &json!({"Cmd": ["/no/such/program"]}));
    cluster.force("web");
    cluster.wait_to_say("web", "rolling back to deployment");
    assert_eq!(digests(&cluster), [good.clone()].into());
    assert_ne!(arn(&cluster.tasks_of("web")[0]), arn(&old));
    assert_eq!(cluster.rollouts("web")[0]["status"], "ROLLBACK_SUCCESSFUL");
    assert_eq!(described_digests(&cluster), json!([good]));
}

#[test]
fn only_a_container_without_version_consistency_follows_its_tag() {
    let Some(_) = busybox_image() else { return };
    let (registry, (cluster, _agent)) = (Registry::start(), cluster());
    let (older, image) = (push(&registry), registry.reference("app:live"));
    let containers = [
        container("follows", &image, json!({"versionConsistency": "disabled"})),
        container("pinned", &image, json!({"versionConsistency": "enabled"})),
    ];
    cluster.create("web", &cluster.register(&containers, json!({})), json!({"desiredCount": 1}));
    let first = cluster.deployed("web").remove(0);

    let newer = push(&registry);
    cluster.update("web", json!({"desiredCount": 2}));
    let second = cluster.deployed("web").into_iter().find(|task| arn(task) != arn(&first)).unwrap();
    assert_eq!(pluck(&second["containers"], "imageDigest"), json!([newer, older]));
    assert_eq!(described_digests(&cluster), json!([null, older]));
}

#[test]
fn a_local_image_is_pinned_by_its_id() {
    let Some(_) = busybox_image() else { return };
    let [older, newer] = ["older", "newer"].map(|file| LocalImage::build(&[], &format!("touch /{file}")));
    // This agent prefers its cache, since a pull of such a name would go to a public registry.
    let cluster = Cluster::start(Home::new(), &["server", "--settle-time", "0s"]);
    let _agent = cluster.agent("node", &[]);
    let app = container("app", &older.name, json!({"command": ["sh", "-c", IDLE]}));
    cluster.create("web", &cluster.register(&[app], json!({})), json!({"desiredCount": 1}));
    let ids = || Value::from_iter(cluster.deployed("web").iter().map(|task| inspect(task)["Image"].take()));
    assert_eq!(ids(), json!([older.id]));

    assert_eq!(
        engine::request("POST", &format!("/images/{}/tag?repo={}", newer.id, older.name), None).0,
        201
    );
    cluster.update("web", json!({"desiredCount": 2}));
    assert_eq!(ids(), json!([older.id, older.id]));
    assert_eq!(described_digests(&cluster), json!([null]));
    cluster.force("web");
    assert_eq!(ids(), json!([newer.id, newer.id]));
}
