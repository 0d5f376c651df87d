//! Pull behaviours, against a loopback registry.

use std::time::Duration;

use stowline_runtime::PullBehavior::{Always, Default, Once, PreferCached};
use stowline_runtime::{Context, Error, Image};
use stowline_testkit::{Registry, engine, wait_for};
use tokio::task::JoinHandle;

use crate::node::{Node, script};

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
