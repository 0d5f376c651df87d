//! Which clashes are found, and what is said of them.

use stowline_query::{Contradiction, Place, contradiction};

use crate::parse;

/// Looks for a contradiction. In the sources, `@` stands for `attribute:`.
fn find(family: Option<&str>, architecture: Option<&str>, sources: &[&str]) -> Option<Contradiction> {
    let expressions: Vec<_> =
        sources.iter().map(|source| parse(&source.replace('@', "attribute:"))).collect();
    contradiction(family, architecture, &expressions.iter().collect::<Vec<_>>())
}

#[test]
fn impossible_constraints_are_found() {
    for source in [
        "@ecs.os-type == linux and @ecs.os-family == WINDOWS_SERVER_2019_FULL",
        "@ecs.os-type == windows and @ecs.os-family in [linux]",
        "@ecs.os-type != windows and @ecs.os-family =~ WINDOWS_.*",
        "@ecs.os-type == linux and @ecs.os-family != linux",
        "@ecs.os-type == Linux",
        "@ecs.os-type == WINDOWS_SERVER_2019_FULL",
        "@ecs.os-type !in [linux, windows]",
        "@ecs.os-type =~ mac.*",
        "@ecs.os-family == UBUNTU",
        "@ecs.os-family !exists",
        "@ecs.os-family == WINDOWS_SERVER_2019_FULL and @ecs.os-family == WINDOWS_SERVER_2022_FULL",
        "@x == a and @x == b",
        "@x == a and @x != a",
        "@x in [a, b] and @x !in [b, a]",
        "@x == a and @x =~ b.*",
        "@x =~ a.* and @x !~ a.*",
        "@x exists and @x !exists",
        "@x != a and @x !exists",
        "@x > 5 and @x < 3",
        "@x > 5 and @x <= 5",
        "@x >= m and @x < c",
        "@x in [1, 2] and @x > 10",
        "(@x == a or @x == b) and not(@x == a or @x == b or @y exists)",
        "(@x == a and @x == b) or (@y exists and @y !exists)",
        "task:group == a and task:group != a",
        "task:group == a and task:group !exists",
        "task:group == service:web and not(task:group =~ service:.*)",
        "runningTasksCount < 0",
        "runningTasksCount > 10 and runningTasksCount < 5",
        "runningTasksCount > 1 and runningTasksCount < 2",
        "agentVersion > 1.10 and agentVersion < 1.9",
        "registeredAt > 2025-01-02 and registeredAt < 2025-01-01",
        "agentConnected == true and agentConnected == false",
        "ec2InstanceId == a and ec2InstanceId in [b, c]",
    ] {
        assert!(find(None, None, &[source]).is_some(), "{source}");
    }
}

#[test]
fn possible_constraints_are_left_alone() {
    for source in [
        "task:group == a and task:group == b",
        "@x != a and @x != b",
        "not(@x == a) and not(@x != a)",
        "@x exists and not(@x =~ .*)",
        "@x =~ a.* and @x =~ .*b",
        "@x >= 9 and @x <= 9 and @x != 9",
        "@x > 9 and @x < 10",
        "@x > 10 and @x < 5",
        "@ecs.os-family == linux and @ecs.os-family == LINUX",
        "@ecs.os-family == windows_server_2019_full and @ecs.os-family =~ WINDOWS.*",
        "@ecs.os-family == WINDOWS_SERVER_2028_FULL",
        "@ecs.os-type == linux or @ecs.os-family == WINDOWS_SERVER_2019_FULL",
        "@ecs.cpu-architecture == riscv64",
        "agentVersion > 1.2 and agentVersion < 1.2.0.1",
        "not(agentVersion >= 1) and not(agentVersion < 1)",
    ] {
        assert_eq!(find(None, None, &[source]), None, "{source}");
    }
}

#[test]
fn only_the_clashing_places_are_named() {
    let sources =
        ["@rack == 4 and @ecs.os-family == WINDOWS_SERVER_2019_FULL", "@ssd exists", "@ecs.os-type == linux"];
    let found = find(None, Some("x86_64"), &sources).unwrap();
    assert_eq!(
        found.places,
        [Place::Expression { index: 0, span: 24..75 }, Place::Expression { index: 2, span: 0..30 }]
    );
    assert_eq!(
        found.message,
        "`attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL` and `attribute:ecs.os-type == linux` cannot both \
         hold, because an instance's OS family belongs to its OS type"
    );
}

#[test]
fn the_runtime_platform_takes_part() {
    let places = |family, architecture, source| {
        find(family, architecture, &[source]).map(|found| found.places[0].clone())
    };
    assert_eq!(places(Some("LINUX"), Some("arm64"), "@ecs.os-type == windows"), Some(Place::OsFamily));
    assert_eq!(
        places(Some("LINUX"), Some("arm64"), "@ecs.cpu-architecture != arm64"),
        Some(Place::CpuArchitecture)
    );
    assert_eq!(places(Some("LINUX"), Some("ARM64"), "@ecs.cpu-architecture == arm64"), None);
    assert_eq!(places(Some("LINUX"), None, "@ecs.os-family == linux"), None);
}

#[test]
fn messages_suit_the_number_of_places() {
    let message = |sources| find(None, None, sources).unwrap().message;
    assert_eq!(
        message(&["@ecs.os-type == Linux"]),
        "`attribute:ecs.os-type == Linux` can never hold, because ecs.os-type is always `linux` or `windows`"
    );
    assert_eq!(
        message(&["@x in [a,\nb]", "@x != a", "@x != b"]),
        "`attribute:x in [a,\\nb]`, `attribute:x != a` and `attribute:x != b` cannot all hold"
    );
}

/// Returns constraints with one more pigeon than holes, and no two in one hole. Showing that to be impossible
/// takes exponential work.
fn pigeonholes(holes: usize) -> Vec<String> {
    let perches =
        (0..=holes).map(|pigeon| (0..holes).map(|hole| format!("@h{hole} == {pigeon}")).collect::<Vec<_>>());
    perches.map(|choices| choices.join(" or ")).collect()
}

#[test]
fn the_search_gives_up_silently_at_its_work_limit() {
    let found = |holes| find(None, None, &pigeonholes(holes).iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(found(3).map(|found| found.places.len()), Some(4));
    assert_eq!(found(30), None);
}

#[test]
fn a_plain_clash_is_found_beside_large_constraints() {
    let list = format!("@big in [{}]", ["a"; 900].join(","));
    let choices = ["(@a exists||@b exists)"; 45].join("&&");
    let mut sources = vec![choices.as_str(); 8];
    assert_eq!(find(None, None, &sources), None);
    sources.extend([&list, "@x == a and @x == b"]);
    assert_eq!(find(None, None, &sources).map(|found| found.places.len()), Some(2));
}
