//! Agents that restart, and agents that share an engine.

use serde_json::json;
use stowline_model::spec::TOOLBOX_IMAGE;
use stowline_runtime::State;
use stowline_testkit::{busybox, engine};

use crate::node::{Node, port, script, single, texts};

#[test]
fn a_restarted_agent_finds_every_container_as_it_is() {
    let Some(mut node) = Node::docker() else { return };
    let running = single(TOOLBOX_IMAGE, &["serve", "80"], json!({"ports": [port(80, 80, None)]}));
    let (created, dying) = (script(busybox(), "echo late"), script(busybox(), "sleep 1000"));
    let ids = [&running, &created, &dying].map(|app| node.create(app).unwrap());
    let started = node.start(&running).unwrap();
    node.start(&dying).unwrap();
    engine::kill(&ids[2]);

    node.restart_agent();
    assert_eq!(node.inspect(&running), State::Running { id: ids[0].clone(), started: started.clone() });
    assert_eq!(node.launch(&running), started);
    assert_eq!(node.wait(&dying).code, Some(137));
    assert_eq!(node.inspect(&created), State::Created { id: ids[1].clone() });
    node.start(&created).unwrap();
    assert_eq!(texts(&node.output(&created)), ["late"]);
    engine::remove(&ids[0]);
    assert_eq!((node.inspect(&running), node.wait(&running).code), (State::Missing, None));
}

#[test]
fn agents_on_one_engine_touch_only_their_own() {
    let Some(one) = Node::docker() else { return };
    let other = Node::docker().unwrap();
    // The same task, with a label that claims it for the first agent.
    let labels = json!({"docker": {"labels": {"stowline.agent": one.config.agent_id}}});
    let app = single(busybox(), &["sleep", "1000"], labels);
    assert_ne!(one.create(&app).unwrap(), other.create(&app).unwrap());
    one.start(&app).unwrap();
    other.start(&app).unwrap();
    one.block(one.runtimes.purge()).unwrap();
    assert_eq!(one.inspect(&app), State::Missing);
    assert_eq!(one.block(one.runtimes.tasks()).unwrap(), [].into());
    assert!(matches!(other.inspect(&app), State::Running { .. }));
}
