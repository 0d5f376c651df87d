//! A container runs the build that was resolved for it, wherever its tag has gone.

use std::time::Duration;

use serde_json::{Value, json};
use stowline_runtime::PullBehavior::{Always, Default, Once, PreferCached};
use stowline_runtime::{Context, Image};
use stowline_testkit::{Registry, busybox, engine};

use crate::node::{Node, script, single};

fn pinned(image: &str, pin: Value) -> Context {
    single(image, &["true"], json!({"pin": pin}))
}

#[test]
fn a_digest_is_pulled_once_under_every_behaviour() {
    for behavior in [Default, Always, Once, PreferCached] {
        let Some(node) = Node::docker() else { return };
        let registry = Registry::start();
        let (image, digest) = (registry.publish("app:1"), registry.digest("app:1"));
        node.pull(&script(&registry.publish("app:1"), "true"), Always).unwrap();
        let app = pinned(&image, json!({"digest": digest}));
        for _ in 0..2 {
            assert_eq!(node.pull(&app, behavior).unwrap().digest.as_ref(), Some(&digest));
            assert_eq!(registry.pulls(), 2, "{behavior:?}");
        }
    }
}

#[test]
fn an_id_is_used_where_the_node_has_it_and_else_the_name() {
    let Some(node) = Node::docker() else { return };
    let registry = Registry::start();
    let local = node.pull(&script(busybox(), "true"), PreferCached).unwrap();
    assert!(matches!(local, Image { id: Some(_), digest: None }), "{local:?}");
    let image = registry.publish("app");
    assert_eq!(node.pull(&pinned(&image, json!({"id": local.id})), Always), Ok(local));
    assert_eq!(registry.pulls(), 0);
    let elsewhere = pinned(&image, json!({"id": format!("sha256:{}", "0".repeat(64))}));
    assert_eq!(node.pull(&elsewhere, Always).unwrap().digest, Some(registry.digest("app")));
}

#[test]
fn a_tag_that_moves_before_the_create_changes_nothing_and_its_old_image_is_kept() {
    let Some(node) = Node::docker_with(|config| config.images.cleanup.minimum_age = Duration::ZERO) else {
        return;
    };
    let registry = Registry::start();
    let mut app = script(&registry.publish("app"), "true");
    app.injected.image = node.pull(&app, Always).unwrap();
    node.pull(&script(&registry.publish("app"), "true"), Always).unwrap();
    assert_eq!(node.block(node.runtimes.remove_unused_images()).unwrap(), [""; 0]);
    let id = node.block(node.runtime(&app).create(&app)).unwrap();
    assert_eq!(engine::inspect(&id).unwrap()["Image"].as_str(), app.injected.image.id.as_deref());
}

#[test]
fn a_container_that_never_started_is_made_again_from_the_build_that_is_reported() {
    let Some(node) = Node::docker() else { return };
    let registry = Registry::start();
    let mut app = script(&registry.publish("app"), "true");
    let create = |app: &mut Context| {
        registry.publish("app");
        app.injected.image = node.pull(app, Always).unwrap();
        let id = node.block(node.runtime(app).create(app)).unwrap();
        engine::inspect(&id).unwrap()["Image"].as_str() == app.injected.image.id.as_deref()
    };
    assert!(create(&mut app) && create(&mut app));
    node.block(node.runtime(&app).start(&app)).unwrap();
    assert!(!create(&mut app), "one that has run is never made again");
}
