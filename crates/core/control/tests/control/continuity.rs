//! Healthy tasks outlive a paused server, a store that went back in time and a copied agent.

use std::time::Duration;

use stowline_control::{AgentHello, Effect, LinkId};
use stowline_model::link::{RefusalCode, StorePosition};
use stowline_model::observation::TaskStatus::{Running, Stopped};

use crate::service_harness::{ServiceHarness, settings};
use crate::world::{STORE, World, greeting};

#[test]
fn a_server_that_was_paused_gives_the_grace_of_a_fresh_start() {
    let mut lab = ServiceHarness::new(&["a1", "a2"]).with_web(settings(2, 100, 200), 100);
    let (tasks, paused_at) = (lab.wanted("web", 1), lab.now);
    lab.cut_off("a1");
    let now = paused_at + Duration::from_secs(70);
    lab.now = now;
    assert_eq!(lab.control.note_awake(now), Some(Duration::from_secs(70)));
    let silent = lab.nodes["a2"];
    lab.control.disconnect(silent.link, silent.id, paused_at);
    lab.wait(179);
    assert_eq!(lab.wanted("web", 1), tasks);
    lab.join("a1");
    lab.wait(1);
    assert_eq!(tasks.iter().filter(|&&task| lab.status(task) == Running).count(), 1);
}

#[test]
fn a_server_that_is_merely_idle_is_not_paused() {
    let mut world = World::new();
    for _ in 0..100 {
        world.now = world.now + world.control.awake_interval();
        assert_eq!(world.control.note_awake(world.now), None);
    }
}

fn is_rewound(world: &mut World, key: &str, seen: Option<StorePosition>) -> bool {
    let greeting = AgentHello { store: Some(STORE.into()), seen, ..greeting(key) };
    world.control.connect(LinkId(1000), greeting, world.now).unwrap().rewound
}

fn restart_later(world: &mut World) {
    world.now = world.now + Duration::from_secs(1);
    world.restart();
}

#[test]
fn a_store_that_lost_commits_is_noticed_however_far_it_has_come_since() {
    let mut world = World::new();
    let a = world.connect("a");
    let ended = world.run(100, None);
    world.commit();
    let old = world.disk.clone();
    world.report(a, ended, 1, Stopped);
    let unknown = world.run(100, None);
    let seen = world.desired().position;

    world.disk = old;
    for _ in 0..3 {
        restart_later(&mut world);
        world.connect("b");
        (0..3).for_each(|_| _ = (world.run(1, None), world.commit()));
    }
    assert_eq!(world.control.rewound_at(), None);
    assert!(is_rewound(&mut world, "a", seen));
    let desired = world.desired();
    assert_eq!((desired.restored, world.control.rewound_at()), (vec![ended], Some(world.now)));
    assert!(world.run(1, None).sequence() > unknown.sequence() + 1_000_000);

    let found_at = world.now;
    restart_later(&mut world);
    assert!(is_rewound(&mut world, "a", seen), "the agent may have missed the first answer");
    assert_eq!(world.control.rewound_at(), Some(found_at));
    assert!(!is_rewound(&mut world, "a", desired.position));
}

#[test]
fn a_node_that_was_away_for_many_restarts_is_not_ahead() {
    let mut world = World::new();
    world.connect("a");
    let seen = world.desired().position;
    for number in 0..50 {
        restart_later(&mut world);
        world.connect(&format!("b{number}"));
        world.commit();
        let mut probe = World::new();
        probe.control = world.disk.load(Default::default(), world.now);
        assert!(!is_rewound(&mut probe, "a", seen));
    }
}

#[test]
fn a_node_whose_joining_was_lost_is_not_told_that_it_was_deregistered() {
    let mut world = World::new();
    let old = world.disk.clone();
    world.connect("a");
    let seen = world.desired().position;
    world.disk = old;
    restart_later(&mut world);
    let returning = AgentHello { store: Some(STORE.into()), seen, token_digest: None, ..greeting("a") };
    assert_eq!(world.greet(returning).unwrap_err().code, RefusalCode::OtherStore);
    assert_eq!(world.control.rewound_at(), None, "a stranger's word changes nothing");
}

#[test]
fn a_copy_of_a_connected_agent_is_refused_and_the_agent_itself_is_not() {
    let mut world = World::new();
    let of = |session| AgentHello { session: Some(session), ..greeting("a") };
    let first = world.greet(of(1)).unwrap();
    world.commit();
    assert_eq!(world.greet(of(2)).unwrap_err().code, RefusalCode::InUse);
    assert_eq!(world.commit(), []);

    let again = world.greet(of(1)).unwrap();
    assert!(matches!(world.commit()[0], Effect::Close(link, _) if link == first.link));
    world.control.disconnect(again.link, again.id, world.now);
    assert_eq!(world.greet(of(2)).unwrap().id, first.id);
}
