//! What a plan refuses, and how it is stored.

use serde_json::json;
use stowline_bootstrap::{Plan, PowerShell, ProgramUrl, ServerUrl, Shell};

use crate::DIGEST;

fn validate(mut plan: serde_json::Value) -> Result<Vec<String>, String> {
    plan.as_object_mut().unwrap().entry("cluster").or_insert("lab".into());
    let plan: Plan = serde_json::from_value(plan).map_err(|error| error.to_string())?;
    assert_eq!(serde_json::from_str::<Plan>(&serde_json::to_string(&plan).unwrap()).unwrap(), plan);
    plan.validate().map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(plan: serde_json::Value, words: &str) {
    let error = validate(plan).unwrap_err();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_stored_plan_cannot_mix_systems() {
    assert_refused(json!({"target": {"os": "windows", "after": ["sudo reboot"]}}), "Linux command");
    assert_refused(
        json!({"target": {"os": "linux", "steps": {"fetch": {"replace": "Get-Date"}}}}),
        "PowerShell",
    );
    assert_refused(json!({"target": {"os": "windows", "steps": {"guard": "skip"}}}), "guard");
    assert_refused(json!({"target": {"os": "linux", "format": "powershell"}}), "cloud-config");
    assert_refused(json!({"target": {"os": "linux", "befor": []}}), "befor");
}

#[test]
fn an_option_without_effect_is_an_error() {
    let skipping = |step: &str| json!({"os": "linux", "steps": {step: "skip"}});
    let guard = json!({"block-instance-metadata": true});
    for plan in [
        json!({"target": {"os": "windows"}, "settings": guard}),
        json!({"target": skipping("guard"), "settings": guard}),
        json!({"target": skipping("configure"), "settings": {"reserved-memory": 64}}),
        json!({"target": skipping("fetch"), "program": {"sha256": DIGEST}}),
        json!({"target": skipping("verify"), "verify-timeout-seconds": 5}),
        json!({"target": {"os": "linux", "persist": true}}),
        json!({"target": {"os": "windows", "format": "powershell", "persist": true}}),
    ] {
        assert_refused(plan, "cannot be honoured");
    }
}

#[test]
fn a_default_without_effect_is_a_warning_until_it_is_turned_off() {
    let warnings = validate(json!({"target": {"os": "windows"}})).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("instance metadata")), "{warnings:?}");
    for plan in [
        json!({"target": {"os": "windows"}, "settings": {"block-instance-metadata": false}}),
        json!({"target": {"os": "linux", "steps": {"guard": "skip"}}}),
        json!({"target": {"os": "linux"}}),
    ] {
        assert_eq!(validate(plan), Ok(vec![]));
    }
}

#[test]
fn values_that_the_agent_would_refuse_are_refused_here() {
    let with = |settings| json!({"target": {"os": "linux"}, "settings": settings});
    let many: serde_json::Map<_, _> = (0..11).map(|number| (format!("a{number}"), "b".into())).collect();
    assert_refused(json!({"cluster": "a b", "target": {"os": "linux"}}), "cluster name");
    assert_refused(with(json!({"attributes": {"a": "b,c"}})), "attribute a");
    assert_refused(with(json!({"attributes": {"ecs.os-type": "windows"}})), "cannot be set");
    assert_refused(with(json!({"attributes": many})), "one more");
    assert_refused(with(json!({"logging-drivers": ["sys log"]})), "logging driver");
    assert_refused(with(json!({"capacity-provider": "a b"})), "capacity provider");
    assert_refused(with(json!({"host-name": "a\nb"})), "one line");
    assert_refused(with(json!({"host-name": "é".repeat(128)})), "255 bytes");
    assert_eq!(
        validate(with(json!({"attributes": {"ecs.availability-zone": "a", "ssd": null}}))),
        Ok(vec![])
    );
}

#[test]
fn addresses_are_checked() {
    for (given, kept) in [("https://a.test/", "https://a.test"), ("http://[::1]:1", "http://[::1]:1")] {
        assert_eq!(given.parse::<ServerUrl>().unwrap().as_str(), kept);
    }
    for bad in [
        "http://192.0.2.1",
        "a.test",
        "https://a'b",
        "https://$(a)",
        "https://u@a",
        "https://a/b",
        "https://a:x",
    ] {
        assert!(bad.parse::<ServerUrl>().is_err(), "{bad}");
    }
    for bad in ["file:///a", "https://a/</powershell>", "https://a/\u{2019}", "https://a/b c"] {
        assert!(bad.parse::<ProgramUrl>().is_err(), "{bad}");
    }
}

#[test]
fn commands_that_would_damage_the_script_around_them_are_refused() {
    for bad in [
        "echo 'a",
        "cat <<EOF",
        "if true; then",
        "echo \u{1b}",
        " ",
        "make &&",
        "#!/usr/bin/perl",
        "ls |\n# more",
    ] {
        assert!(bad.parse::<Shell>().is_err(), "{bad}");
    }
    for bad in
        ["'</PowerShell>'", "# <persist>true</persist>", "} catch {", "Write-Host \u{201c}a", "Get-Date |"]
    {
        assert!(bad.parse::<PowerShell>().is_err(), "{bad}");
    }
    assert_eq!("a\r\nb\r\n".parse::<Shell>().unwrap().as_str(), "a\nb");
}
