//! Linux and Windows in one cluster.

use stowline_model::attribute::{CPU_ARCHITECTURE, capability};
use stowline_model::platform::{LINUX_FAMILY, WINDOWS_FAMILIES};
use stowline_model::rules::Rules;
use stowline_placement::{Fleet, Request, reason};

use crate::{fleet, id, linux, member_of, memory, node, place, request};

const WINDOWS: &str = "WINDOWS_SERVER_2022_CORE";

fn families() -> impl Iterator<Item = &'static str> {
    [LINUX_FAMILY].into_iter().chain(WINDOWS_FAMILIES)
}

/// Returns two nodes of each family, so that node `n` and node `n + 10` are alike.
fn every_family() -> Fleet {
    fleet(families().chain(families()).map(|family| node(family, &[])))
}

#[test]
fn each_family_gets_only_its_own_tasks() {
    for (number, family) in (0..).zip(families()) {
        for (rules, refusal) in [
            (member_of(&[&format!("attribute:ecs.os-family == {family}")]), reason::MEMBER_OF),
            (
                member_of(&[&format!("attribute:ecs.os-family == {}", family.to_lowercase())]),
                reason::MEMBER_OF,
            ),
            (Rules { os_family: Some(family.to_owned()), ..Rules::default() }, reason::ATTRIBUTE),
        ] {
            let (placed, reasons) = place(&mut every_family(), &request(memory(2048), &rules), 10);
            assert_eq!(placed, [number, number + 10, number, number + 10], "{rules:?}");
            assert_eq!(reasons, [[reason::MEMORY; 2].as_slice(), &[refusal; 8]].concat(), "{rules:?}");
        }
    }
}

#[test]
fn the_architecture_filters_only_when_it_is_given() {
    let nodes = || fleet([linux(), node("LINUX", &[(CPU_ARCHITECTURE, "arm64")])]);
    let arm = Rules { cpu_architecture: Some("arm64".into()), ..Rules::default() };
    assert_eq!(place(&mut nodes(), &request(memory(1), &arm), 2).0, [1, 1]);
    assert_eq!(place(&mut nodes(), &request(memory(1), &Rules::default()), 2).0, [0, 1]);
}

#[test]
fn a_task_that_names_no_os_stays_on_linux_when_linux_is_full() {
    let (mut fleet, request) = (every_family(), request(memory(4096), &Rules::default()));
    assert!(fleet.explain(&request, 1).to_string().contains("18       2  Linux, as the task names no OS"));
    assert_eq!(place(&mut fleet, &request, 5).0, [0, 10]);
    let refusal = fleet.place_on(id(1), &request).unwrap_err();
    assert_eq!(refusal.reason, reason::ATTRIBUTE);
    assert_eq!(refusal.detail, "node-1: ecs.os-type is windows, and a task that names no OS goes to Linux.");
}

#[test]
fn a_task_that_names_no_os_stays_when_linux_is_unavailable_or_kept_off_by_its_load() {
    let mixed = || fleet([linux(), node(WINDOWS, &[])]);
    for set_aside in [
        |fleet: &mut Fleet| fleet.set_connected(id(0), false),
        |fleet: &mut Fleet| fleet.set_draining(id(0), true),
    ] {
        let mut fleet = mixed();
        set_aside(&mut fleet);
        assert!(
            place(&mut fleet, &request(memory(1), &member_of(&["agentConnected == true"])), 1).0.is_empty()
        );
    }
    for rules in [
        member_of(&["task:group != family:web"]),
        member_of(&["not(task:group == family:web)"]),
        member_of(&["runningTasksCount < 1"]),
        Rules { distinct_instance: true, ..Rules::default() },
    ] {
        let (mut fleet, request) = (mixed(), request(memory(1), &rules));
        assert_eq!([(); 2].map(|()| place(&mut fleet, &request, 1).0), [vec![0], vec![]], "{rules:?}");
    }
}

#[test]
fn a_task_that_names_no_os_goes_to_windows_when_only_windows_suits_it() {
    let mut mixed = fleet([linux(), node(WINDOWS, &[("iis", ""), (capability::HOST_PROCESSES, "")])]);
    mixed.reserve(id(1), &memory(1), "service:iis");
    for rules in [
        member_of(&["attribute:iis exists"]),
        member_of(&["task:group == service:iis"]),
        Rules { required_attributes: vec![capability::HOST_PROCESSES.into()], ..Rules::default() },
    ] {
        assert_eq!(place(&mut mixed, &request(memory(1), &rules), 2).0, [1, 1], "{rules:?}");
    }
    assert_eq!(place(&mut fleet([node(WINDOWS, &[])]), &request(memory(1), &Rules::default()), 1).0, [0]);
}

#[test]
fn a_task_that_names_both_systems_uses_both() {
    let rules = member_of(&["attribute:ecs.os-type in [linux, windows]"]);
    assert_eq!(place(&mut fleet([linux(), node(WINDOWS, &[])]), &request(memory(1), &rules), 2).0, [0, 1]);
}

#[test]
fn a_contradiction_is_reported_with_both_of_its_sides() {
    let rules =
        member_of(&["attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL", "attribute:ecs.os-type == linux"]);
    let mut fleet = fleet(vec![node("WINDOWS_SERVER_2019_FULL", &[]); 12].into_iter().chain([linux()]));
    let request = Request::new(memory(1), "g", &rules).unwrap();
    let failures = fleet.place(&request, 1, &mut fastrand::Rng::with_seed(0)).failures;
    assert_eq!(failures.iter().map(|failure| failure.reason).collect::<Vec<_>>(), [reason::MEMBER_OF; 10]);
    assert_eq!(
        failures[0].detail,
        "node-0: ecs.os-type is windows (fails memberOf `attribute:ecs.os-type == linux`). All 13 instances ruled out: \
         1 by memberOf `attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL`; 12 by memberOf `attribute:ecs.os-type == linux`. \
         No instance can ever match: `attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL` and \
         `attribute:ecs.os-type == linux` cannot both hold, because an instance's OS family belongs to its OS type."
    );
    assert!(failures[9].detail.starts_with("node-12: ecs.os-family is LINUX"), "{}", failures[9].detail);
}
