use stowline_control::Error;
use stowline_model::link::RefusalCode;
use stowline_model::observation::TaskStatus;
use stowline_model::record::RevisionStatus;

use crate::world::{CLUSTER, World, greeting};

#[test]
fn a_deleted_revision_goes_once_no_task_uses_it_and_its_number_is_never_reused() {
    let mut world = World::new();
    let node = world.connect("a");
    let task = world.run(1, None);
    assert_eq!(world.control.delete_definition("app", 1, world.now), Err(Error::DefinitionActive));
    world.control.deregister_definition("app", 1, world.now).unwrap();
    assert_eq!(world.launch(1, None, 1).unwrap_err(), Error::DefinitionInactive);
    world.control.delete_definition("app", 1, world.now).unwrap();
    world.advance(3600);
    assert_eq!(world.control.revision("app", Some(1)).unwrap().status(), RevisionStatus::DeleteInProgress);
    world.report(node, task, 1, TaskStatus::Stopped);
    world.advance(3600);
    world.commit();
    world.restart();
    assert_eq!(world.control.revision("app", Some(1)), Err(Error::DefinitionNotFound));
    assert_eq!(world.register(), 2);
}

#[test]
fn a_deleted_cluster_stays_deleted_and_its_tokens_do_not_open_its_namesake() {
    let mut world = World::new();
    world.control.delete_cluster(CLUSTER, world.now).unwrap();
    assert!(world.control.any_cluster(CLUSTER).is_some());
    world.advance(3600);
    world.commit();
    world.restart();
    assert!(world.control.any_cluster(CLUSTER).is_none());
    world.control.ensure_cluster(CLUSTER, None, vec![]).unwrap();
    assert_eq!(world.greet(greeting("a")).unwrap_err().code, RefusalCode::Token);
}

#[test]
fn a_cluster_made_again_is_not_forgotten_with_the_old_one() {
    let mut world = World::new();
    world.control.delete_cluster(CLUSTER, world.now).unwrap();
    world.control.ensure_cluster(CLUSTER, None, vec![]).unwrap();
    world.advance(3600);
    assert!(world.control.cluster(CLUSTER).is_ok());
}
