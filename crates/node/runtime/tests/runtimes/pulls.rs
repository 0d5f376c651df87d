//! Pull behaviours, logins and the clean-up of images, against a loopback registry.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use stowline_runtime::PullBehavior::{Always, Default, Once, PreferCached};
use stowline_runtime::images::Login;
use stowline_runtime::{Context, Error, Image};
use stowline_testkit::{Registry, engine, wait_for};
use tokio::task::JoinHandle;

use crate::node::{Node, TOOLBOX, script, single};

fn pull_in_background(node: &Node, app: &Context) -> JoinHandle<Result<Image, Error>> {
    let (runtime, app) = (node.runtime(app), app.clone());
    node.tokio.spawn(async move { runtime.ensure_image(&app, Always).await })
}

#[test]
fn each_behaviour_pulls_and_falls_back_as_on_ecs() {
    let Some(mut node) = Node::docker() else { return };
    let registry = Registry::start();
    let app = script(&registry.publish("app"), "true");
    let untouched = registry.publish("app:other");
    let pulls = |node: &Node, behavior| {
        let before = registry.pulls();
        (node.pull(&app, behavior).ok().and_then(|image| image.digest), registry.pulls() - before)
    };
    let first = Some(registry.digest("app"));
    assert_eq!(pulls(&node, PreferCached), (first.clone(), 1));
    assert_eq!(engine::inspect_image(&untouched), None);

    registry.publish("app");
    let second = Some(registry.digest("app"));
    node.restart_agent();
    assert_eq!(pulls(&node, PreferCached), (first.clone(), 0));
    assert_eq!(pulls(&node, Once), (first, 0));
    assert_eq!(pulls(&node, Default), (second.clone(), 1));
    assert_eq!(pulls(&node, Always), (second.clone(), 1));

    registry.withdraw("app");
    assert_eq!(pulls(&node, Default), (second, 1));
    assert_eq!(pulls(&node, Always), (None, 1));
    assert_eq!(pulls(&Node::docker().unwrap(), Once), (None, 1));
}

#[test]
fn only_passing_faults_are_tried_again() {
    let Some(node) = Node::docker() else { return };
    let registry = Registry::start();
    let app = script(&registry.reference("app"), "true");
    let refused = |words: &str, pulls: usize| {
        let Err(Error::Refused(message)) = node.pull(&app, Default) else { panic!("it was not refused") };
        assert!(message.contains(words) && message.contains("/app"), "{message}");
        assert_eq!(registry.pulls(), pulls, "{message}");
    };
    refused("manifest unknown", 1);
    registry.publish("app");
    registry.fail(1, 403);
    refused("denied", 2);
    registry.fail(5, 503);
    refused("503", 7);
    registry.fail(2, 503);
    assert_eq!(node.pull(&app, Always).unwrap().digest, Some(registry.digest("app")));
    assert_eq!(registry.pulls(), 10);
}

#[test]
fn waiters_share_a_pull_that_outlives_the_first() {
    let Some(node) = Node::docker() else { return };
    let registry = Registry::start();
    let app = script(&registry.publish("app"), "true");
    registry.hold();
    let first = pull_in_background(&node, &app);
    registry.wait_for_download();
    let runtime = node.runtime(&app);
    let mut second = runtime.ensure_image(&app, Always);
    node.block(async { assert!(futures_util::FutureExt::now_or_never(&mut second).is_none()) });
    first.abort();
    assert!(node.block(first).is_err());
    registry.release();
    assert_eq!(node.block(second).unwrap().digest, Some(registry.digest("app")));
    assert_eq!((registry.pulls(), registry.downloads()), (1, 1));
}

#[test]
fn a_pull_ends_when_its_last_waiter_gives_up() {
    let Some(node) = Node::docker() else { return };
    let registry = Registry::start();
    let app = script(&registry.publish("app"), "true");
    registry.hold();
    let pull = pull_in_background(&node, &app);
    registry.wait_for_download();
    pull.abort();
    wait_for("the engine to hang up", || registry.abandoned() == 1);
}

#[test]
fn a_stalled_pull_meets_either_limit() {
    let limit = Duration::from_millis(300);
    let Some(whole) = Node::docker_with(|config| config.limits.pull_timeout = limit) else { return };
    let idle = Node::docker_with(|config| {
        (config.limits.pull_inactivity_timeout, config.limits.pull_attempts) = (limit, 1);
    });
    let registry = Registry::start();
    registry.hold();
    assert_eq!(whole.pull(&script(&registry.publish("a"), "true"), Default), Err(Error::TimedOut(limit)));
    let error = idle.unwrap().pull(&script(&registry.publish("b"), "true"), Default).unwrap_err();
    assert!(error.to_string().ends_with("made no progress for 300ms"), "{error}");
}

/// In standard Base64 this password has both `+` and `/`, wherever it begins.
const PASSWORD: &str = "a:b???~~~é";

fn encoded(password: &str) -> String {
    STANDARD.encode(format!("me:{password}"))
}

fn private_registry() -> Registry {
    let registry = Registry::start();
    registry.require(&format!("Basic {}", encoded(PASSWORD)));
    registry
}

fn with_login(context: &Context, password: &str) -> Context {
    let mut context = context.clone();
    context.injected.login = Some(Login { username: "me".to_owned(), password: password.to_owned() });
    context
}

#[test]
fn the_first_source_with_a_login_is_used_and_a_refusal_names_it() {
    let Some(mut node) = Node::docker() else { return };
    let (registry, other) = (private_registry(), private_registry());
    let (app, host) = (script(&registry.publish("app"), "true"), registry.reference(""));
    let refused = |node: &Node, app: &Context, words: &str| {
        let message = node.pull(app, Always).unwrap_err().to_string();
        assert!(message.contains(words) && !message.contains("wrong"), "{message}");
    };
    refused(&node, &app, "no login for 127.0.0.1:");

    let file = node.directory.path().join("config.json");
    std::fs::write(&file, r#"{"auths": "wrong"}"#).unwrap();
    refused(&node, &app, "config.json is not a Docker config file");
    let config = |password| json!({"auths": {format!("http://{host}v2/"): {"auth": encoded(password)}}});
    std::fs::write(&file, config("wrong").to_string()).unwrap();
    refused(&node, &app, &format!("came from {}", file.display()));
    let utf16 = format!("\u{feff}{:#}\r\n", config(PASSWORD));
    std::fs::write(&file, utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    node.pull(&app, Always).unwrap();

    let set = |node: &mut Node, login| {
        let data = json!({host.trim_end_matches('/'): login}).to_string();
        assert_eq!(node.config.images.apply_variable("ECS_ENGINE_AUTH_DATA", &data), Some(Ok(())));
        node.restart_agent();
    };
    set(&mut node, json!({"auth": encoded("wrong"), "email": "me@example.com"}));
    refused(&node, &app, "came from ECS_ENGINE_AUTH_DATA");
    node.pull(&with_login(&app, PASSWORD), Always).unwrap();
    set(&mut node, json!({"username": "me", "password": PASSWORD}));
    node.pull(&app, Always).unwrap();
    refused(&node, &with_login(&app, "wrong"), "came from the container's repositoryCredentials");

    refused(&node, &script(&other.publish("app"), "true"), "no login for");
    assert_eq!(other.logins(), [""; 0]);
}

#[test]
fn a_pull_is_shared_only_by_those_with_the_same_login() {
    let Some(node) = Node::docker() else { return };
    let registry = private_registry();
    let app = script(&registry.publish("app"), "true");
    let (runtime, tasks) = (node.runtime(&app), [with_login(&app, "wrong"), with_login(&app, PASSWORD), app]);
    let pulls = [0, 1, 1, 2].map(|index| runtime.ensure_image(&tasks[index], Always));
    registry.hold();
    let [wrong, first, second, anonymous] = pulls;
    let refusals = async {
        let refusals = tokio::join!(wrong, anonymous);
        registry.release();
        refusals
    };
    let ((wrong, anonymous), first, second) = node.block(async { tokio::join!(refusals, first, second) });
    assert!(wrong.is_err() && anonymous.is_err() && first.is_ok() && second.is_ok(), "{first:?} {second:?}");
}

fn remove_unused(node: &Node) -> Vec<String> {
    node.block(node.runtimes.remove_unused_images()).unwrap()
}

/// Pulls the image for a task that is then removed.
fn use_once(node: &Node, image: &str) {
    let app = script(image, "true");
    node.pull(&app, Default).unwrap();
    node.block(node.runtimes.remove_task(app.task)).unwrap();
}

#[test]
fn unused_images_go_when_old_enough_and_least_recently_used_first() {
    let Some(mut node) = Node::docker() else { return };
    let registry = Registry::start();
    let [first, second, moved] = ["first:1", "second:1", "moved:1"].map(|name| registry.publish(name));
    for image in [&first, &second, &moved] {
        use_once(&node, image);
    }
    let superseded = engine::inspect_image(&moved).unwrap()["Id"].as_str().unwrap().to_owned();
    use_once(&node, &registry.publish("moved:1"));
    use_once(&node, &first);
    assert_eq!(remove_unused(&node), [""; 0]);

    let images = &mut node.config.images;
    images.apply_variable("ECS_IMAGE_MINIMUM_CLEANUP_AGE", "0s").unwrap().unwrap();
    images.apply_variable("ECS_NUM_IMAGES_DELETE_PER_CYCLE", "2").unwrap().unwrap();
    node.restart_agent();
    assert_eq!(remove_unused(&node), [&*second, &*moved]);
    let present =
        || [&first, &second, &moved, &superseded].map(|image| engine::inspect_image(image).is_some());
    assert_eq!(present(), [true, false, true, false]);
    assert_eq!(remove_unused(&node), [&*moved, &*first]);
    assert_eq!(present(), [false; 4]);
}

#[test]
fn an_image_stays_if_it_is_someone_elses_or_anything_needs_it() {
    let Some(mut node) = Node::docker() else { return };
    let (user, registry) = (Node::docker().unwrap(), Registry::start());
    let names = ["had:1", "by-digest:1", "tagged:1", "run:1", "awaited:1", "excluded:1"];
    let images = names.map(|name| registry.publish(name));
    let [had, _, tagged, run, awaited, excluded] = &images;
    use_once(&user, had);
    registry.publish("had:1");
    use_once(&user, &registry.reference(&format!("by-digest@{}", registry.digest("by-digest:1"))));
    images.iter().for_each(|image| use_once(&node, image));
    let tag = format!("/images/{tagged}/tag?repo={}&tag=mine", registry.reference("tagged"));
    assert_eq!(engine::request("POST", &tag, None).0, 201);
    let (stopped, waiting) = (script(run, "true"), script(awaited, "true"));
    user.create(&stopped).unwrap();
    node.pull(&waiting, PreferCached).unwrap();

    node.config.images.cleanup.minimum_age = Duration::ZERO;
    node.config.images.apply_variable("ECS_EXCLUDE_UNTRACKED_IMAGE", &format!("other, {excluded}"));
    node.restart_agent();
    assert_eq!(remove_unused(&node), [""; 0]);
    user.block(user.runtimes.remove_task(stopped.task)).unwrap();
    node.block(node.runtimes.remove_task(waiting.task)).unwrap();
    let mut removed = remove_unused(&node);
    removed.sort();
    assert_eq!(removed, [&**awaited, &**run]);
    assert_eq!(
        images.each_ref().map(|image| engine::inspect_image(image).is_some()),
        [true, true, true, false, false, true]
    );
}

#[test]
fn the_toolbox_of_an_earlier_build_goes_and_the_current_one_stays() {
    let Some(mut node) = Node::docker() else { return };
    // A build that no other test shares.
    let earlier = node.directory.path().join("earlier");
    let copy = format!("cp {TOOLBOX} $0 && echo $0 >> $0");
    assert!(std::process::Command::new("sh").args(["-c", &copy]).arg(&earlier).status().unwrap().success());
    node.config.images.cleanup.minimum_age = Duration::ZERO;
    let current = node.config.executable.replace(earlier);
    node.restart_agent();
    node.pull(&single("stowline://toolbox", &["pause"], json!({})), Default).unwrap();
    assert_eq!(remove_unused(&node), [""; 0]);

    node.config.executable = current;
    node.restart_agent();
    let [removed] = &remove_unused(&node)[..] else { panic!("one image was outdated") };
    assert!(
        removed.starts_with("stowline-toolbox:") && engine::inspect_image(removed).is_none(),
        "{removed}"
    );
}
