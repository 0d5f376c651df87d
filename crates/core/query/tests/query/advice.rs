//! Warnings and their suggestions.

use stowline_query::advice;

use crate::parse;

#[test]
fn typos_are_marked_with_what_was_probably_meant() {
    for (test, marked, suggestion) in [
        ("ecs.os-famly == LINUX", "ecs.os-famly", Some("ecs.os-family")),
        ("ECS.OS_TYPE exists", "ECS.OS_TYPE", Some("ecs.os-type")),
        ("instance-type =~ t3.*", "instance-type", Some("ecs.instance-type")),
        ("ecs.os-family == WINDOWS_2019_FULL", "WINDOWS_2019_FULL", Some("WINDOWS_SERVER_2019_FULL")),
        (
            "ecs.os-family in [LINUX, 'windows-server-2022-core']",
            "'windows-server-2022-core'",
            Some("WINDOWS_SERVER_2022_CORE"),
        ),
        ("ecs.os-family != ubuntu", "ubuntu", None),
        ("ecs.os-family == windows", "windows", None),
        ("ecs.os-type != Windows", "Windows", Some("windows")),
        ("ecs.cpu-architecture == amd64", "amd64", Some("x86_64")),
        ("ecs.cpu-architecture == ARM64", "ARM64", Some("arm64")),
        ("ecs.cpu-architecture == riscv64", "riscv64", None),
        ("ecs.instance-type == t3.*", "t3.*", None),
        ("rack > 10 and attribute:rack < 5", "attribute:rack < 5", None),
    ] {
        let source = format!("attribute:{test}");
        let found = advice(&parse(&source));
        let found: Vec<_> =
            found.iter().map(|a| (&source[a.span.clone()], a.suggestion.as_deref())).collect();
        assert_eq!(found, [(marked, suggestion)]);
    }
}

#[test]
fn sensible_expressions_get_no_advice() {
    for test in [
        "ecs.os-family in [linux, WINDOWS_SERVER_2016_CORE, windows_server_20h2_core]",
        "ecs.os-family =~ WINDOWS.*",
        "ecs.os-type-detailed == debian_12",
        "ecs.cpu-architecture in [x86_64, arm64, i386]",
        "ecs.capability.efs exists",
        "zone == a",
        "rack > 5 and attribute:rack < 10",
        "rack > 10 or attribute:rack < 5",
        "rack > 10 and attribute:row < 5",
    ] {
        assert_eq!(advice(&parse(&format!("attribute:{test}"))), [], "{test}");
    }
}
