//! The text and JSON that users see. The expected forms are in `tests/expected`; `UPDATE_EXPECTED=1`
//! rewrites them.

use std::path::Path;

use stowline_model::attribute::capability;
use stowline_model::resources::Demand;
use stowline_model::rules::Rules;
use stowline_placement::{Explanation, Fleet, Node, Request, Verdict, reason};

use crate::{fleet, id, linux, member_of, memory, node, place, request, tcp};

#[track_caller]
fn assert_matches_file(name: &str, actual: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/expected").join(name);
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    assert_eq!(actual, std::fs::read_to_string(path).unwrap().replace("\r\n", "\n"));
}

fn mixed() -> Fleet {
    let at = |stage| [("stage", stage), (capability::DOCKER, "")];
    let mut fleet = fleet([
        node("LINUX", &at("prod")),
        node("LINUX", &at("prod")),
        Node { connected: false, ..node("LINUX", &at("prod")) },
        node("LINUX", &at("test")),
        node("LINUX", &at("test")),
        node("WINDOWS_SERVER_2022_CORE", &at("prod")),
        linux(),
    ]);
    fleet.reserve(id(0), &memory(3072), "service:db");
    fleet.reserve(id(1), &memory(2560), "service:db");
    fleet
}

fn web(demand: Demand) -> Request {
    let required_attributes = vec![capability::DOCKER.to_owned()];
    request(demand, &Rules { required_attributes, ..member_of(&["attribute:stage == prod"]) })
}

#[test]
fn a_refusal_shows_the_funnel_the_nearest_and_what_would_help() {
    assert_matches_file("refused.txt", &mixed().explain(&web(memory(2048)), 1).to_string());
}

#[test]
fn a_fit_shows_where_and_how_many() {
    assert_matches_file("fits.txt", &mixed().explain(&web(memory(512)), 3).to_string());
}

#[test]
fn a_partial_fit_explains_the_first_copy_left_over() {
    let request = web(Demand { ports: [tcp(80)].into(), ..memory(512) });
    assert_matches_file("partial.txt", &mixed().explain(&request, 3).to_string());
}

#[test]
fn a_verdict_lists_every_check() {
    let request = web(Demand { ports: [tcp(22), tcp(80)].into(), ..memory(512) });
    let verdict = mixed().verdict(id(6), &request).unwrap();
    assert_matches_file("verdict.txt", &verdict.to_string());
    assert_eq!(serde_json::from_value::<Verdict>(serde_json::to_value(&verdict).unwrap()).unwrap(), verdict);
}

#[test]
fn the_json_form_is_fixed() {
    let explanation = fleet([linux()]).explain(&request(memory(3072), &Rules::default()), 2);
    let json = serde_json::to_string_pretty(&explanation).unwrap() + "\n";
    assert_matches_file("explanation.json", &json);
    assert_eq!(serde_json::from_str::<Explanation>(&json).unwrap(), explanation);
}

#[test]
fn an_empty_cluster_says_so() {
    let request = request(memory(1), &Rules::default());
    let explanation = Fleet::default().explain(&request, 1);
    assert!(!explanation.fits());
    assert_eq!(
        explanation.to_string(),
        "The task cannot be placed: the cluster has no container instances.\n"
    );
    assert_eq!(place(&mut Fleet::default(), &request, 1), (vec![], vec![]));
}

#[test]
fn missing_runtimes_read_in_plain_words() {
    let required_attributes =
        vec![capability::DOCKER.into(), capability::HOST_PROCESSES.into(), capability::PRIVILEGED.into()];
    let request = request(memory(1), &Rules { required_attributes, ..Rules::default() });
    assert_eq!(
        fleet([linux()]).place_on(id(0), &request).unwrap_err().detail,
        "node-0: has no Docker engine; was not started with --allow-host-processes; \
         lacks com.amazonaws.ecs.capability.privileged-container."
    );
}

#[test]
fn a_rare_reason_is_not_crowded_out() {
    let mut nodes = vec![node("LINUX", &[("stage", "prod"), (capability::DOCKER, "")]); 30];
    nodes.insert(0, Node { connected: false, ..linux() });
    let (_, reasons) = place(&mut fleet(nodes), &web(memory(8192)), 1);
    assert_eq!(reasons, [[reason::MEMORY; 9].as_slice(), &[reason::AGENT]].concat());
}

#[test]
fn users_text_cannot_drive_a_terminal() {
    let hostile = "a\u{1b}c\r\u{9b}\u{202e}";
    let mut fleet = Fleet::default();
    fleet.upsert(id(0), Node { host_name: hostile.into(), ..node("LINUX", &[("x", hostile)]) });
    fleet.reserve(id(0), &memory(1), hostile);
    let rules = Rules { distinct_instance: true, ..member_of(&[&format!("attribute:x != '{hostile}'")]) };
    let request = Request::new(memory(1), hostile, &rules).unwrap();

    let mut explanation = fleet.explain(&request, 1);
    // A reply from a server is not trusted to be escaped already.
    explanation.funnel[0].rule = hostile.into();
    explanation.contradiction = Some(hostile.into());
    let verdict = fleet.verdict(id(0), &request).unwrap();
    for text in
        [explanation.to_string(), verdict.to_string(), fleet.place_on(id(0), &request).unwrap_err().detail]
    {
        assert!(text.contains(r"a\u{1b}c\r"), "{text}");
        assert!(text.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()), "{text:?}");
    }
}
