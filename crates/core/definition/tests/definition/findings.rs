//! What `check` says, and where it points.

use serde_json::json;
use stowline_definition::file::{Checked, Severity, check};

use crate::{SHOP_JSON, SHOP_YAML, single};

const DOCS: &str = include_str!("../../../../../docs/task-definitions.md");
const LINUX: &str = "attribute:ecs.os-type == linux";

fn json_with(from: &str, to: &str) -> Checked {
    check("shop.json", SHOP_JSON.replacen(from, to, 1).as_bytes())
}

fn yaml_with(from: &str, to: &str) -> Checked {
    check("shop.yaml", SHOP_YAML.replacen(from, to, 1).as_bytes())
}

/// Asserts that there is one finding, on these lines, and that its rendering holds each piece of text.
#[track_caller]
pub(crate) fn assert_finding(checked: &Checked, severity: Severity, lines: &[usize], pieces: &[&str]) {
    let report = checked.render(false);
    let found: Vec<_> =
        checked.findings.iter().map(|finding| (finding.severity, &finding.lines[..])).collect();
    assert_eq!(found, [(severity, lines)], "{report}");
    assert!(pieces.iter().all(|piece| report.contains(piece)), "{report}");
    assert_eq!(checked.has_errors(), severity == Severity::Error);
}

#[track_caller]
pub(crate) fn assert_file_refused(checked: Checked, lines: &[usize], pieces: &[&str]) {
    assert_finding(&checked, Severity::Error, lines, pieces);
    assert_eq!(checked.normalised(), None);
}

#[test]
fn an_unknown_key_gets_its_line_and_a_suggestion() {
    for (written, meant) in [
        ("portMapings", "portMappings"),
        ("port_mappings", "portMappings"),
        ("ports", "portMappings"),
        ("env", "environment"),
    ] {
        let message = format!("unknown key '{written}' in containerDefinitions[1]");
        assert_file_refused(
            json_with("portMappings", written),
            &[17],
            &[&message, &format!("did you mean '{meant}'?")],
        );
    }
    assert_file_refused(
        yaml_with("hostPort", "published"),
        &[16],
        &["expected one of containerPort, hostPort,"],
    );
}

#[test]
fn a_value_of_the_wrong_kind_is_named() {
    let port = "containerDefinitions[1].portMappings[0].containerPort must be a whole number";
    for written in ["\"http\"", "80.5", "\"8.080\"", "\"1.000\"", "true", "[80]", "4294967376"] {
        assert_file_refused(json_with("8080", written), &[17], &[port]);
    }
    assert_file_refused(json_with("8080", "\"${port}\""), &[17], &[port, "--var port=VALUE"]);
    assert_file_refused(
        json_with("false", "\"nope\""),
        &[9],
        &["must be true or false, but is the text 'nope'"],
    );
    assert_file_refused(
        yaml_with("[migrate, --steps, 10, \"\"]", "migrate up"),
        &[9],
        &["command must be a list"],
    );
    assert_file_refused(
        yaml_with("shop/web:2", "!Ref Image"),
        &[11],
        &["must be text, but is the YAML tag !Ref"],
    );
    assert_file_refused(
        json_with("SUCCESS", "SUCESS"),
        &[25],
        &["cannot be 'SUCESS'", "did you mean 'SUCCESS'?"],
    );
    assert_file_refused(
        json_with("memberOf", "distinctInstance"),
        &[28],
        &["constraint.type 'distinctInstance' is not supported."],
    );
}

#[test]
fn several_faults_are_found_in_one_run() {
    let text = SHOP_JSON
        .replace("false", "7")
        .replace("\"10\"", "null")
        .replace("256", "{}")
        .replace("tags", "tgas");
    let lines: Vec<_> =
        check("shop.json", text.as_bytes()).findings.iter().map(|finding| finding.lines[0]).collect();
    assert_eq!(lines, [9, 10, 15, 29]);
}

#[test]
fn a_repeated_key_is_shown_in_both_places() {
    assert_file_refused(json_with("\"memory\"", "\"cpu\""), &[4, 3], &["duplicate key 'cpu'"]);
    assert_file_refused(yaml_with("memory:", "Cpu:"), &[4, 3], &["duplicate key 'Cpu'"]);
    assert_file_refused(yaml_with("Name: Web", "name: Web"), &[28, 27], &["duplicate key 'name'"]);
}

#[test]
fn syntax_errors_name_their_cause() {
    assert_file_refused(json_with("\"shop\"", "“shop”"), &[2], &["smart quotes"]);
    assert_file_refused(json_with("\"family\"", "“family”"), &[2], &["smart quotes"]);
    assert_file_refused(json_with("\"shop\"", "\"shop”"), &[2], &["not closed", "smart quotes"]);
    assert_file_refused(yaml_with("shop/web:2", "“shop/web:2”"), &[11], &["smart quotes"]);
    assert_file_refused(json_with("\"shop\"", "\"shop"), &[2], &["this string is not closed on its line"]);
    assert_file_refused(json_with("\"shop\",", "\"shop\""), &[2], &["expected comma"]);
    assert_file_refused(json_with("shop/web:2", r"C:\web"), &[14], &["write a backslash twice"]);
    assert_file_refused(json_with("256", "${cpu}"), &[15], &["the placeholder ${cpu} is not filled in"]);
    assert_file_refused(
        yaml_with("256", "{{ cpu }}"),
        &[12],
        &["the placeholder {{ cpu }} is not filled in"],
    );
    assert_file_refused(yaml_with("    cpu", "\u{a0}\u{a0}\u{a0}\u{a0}cpu"), &[12], &["no-break space"]);
    assert_file_refused(json_with("  \"cpu\"", "<<<<<<< HEAD\n\"cpu\""), &[3], &["merge conflict"]);
    assert_file_refused(yaml_with("family: ", "family:\u{a0}"), &[2], &["no-break space"]);
    assert_file_refused(json_with("{", "```json\n{"), &[1], &["Markdown fence"]);
    assert_file_refused(yaml_with("tags:", "---\ntags:"), &[36], &["more than one YAML document"]);
    assert_file_refused(check("cut.json", b"{\n  \"family\": \"shop\",\n"), &[1], &["cut short"]);
}

#[test]
fn files_that_hold_no_definition_say_what_they_hold() {
    for (text, lines, cause) in [
        ("", &[][..], "the file is empty"),
        ("\u{feff} \r\n", &[], "the file is empty"),
        ("# nothing\n---\n", &[], "apart from comments"),
        ("// nothing", &[], "apart from comments"),
        ("a: b\n\0c: d", &[], "line 2 holds a NUL byte"),
        ("hello", &[1], "but found the text 'hello'"),
        ("[{\"containerDefinitions\": []}]", &[1], "a list of task definitions"),
        ("AWSTemplateFormatVersion: 2010-09-09", &[], "template holds no AWS::ECS::TaskDefinition"),
        ("Resources:\n  A: {Type: AWS::CloudFormation::Stack}", &[2], "nested stack"),
        ("Outputs: !Ref A\nResources:\n  A: {Type: AWS::ECS::TaskDefinition}", &[3], "A has no Properties"),
    ] {
        assert_file_refused(check("input", text.as_bytes()), lines, &[cause, "input"]);
    }
}

#[test]
fn broken_rules_point_at_their_member_or_its_container() {
    assert_file_refused(
        json_with("\"containerName\": \"migrate\"", "\"containerName\": \"ghost\""),
        &[25],
        &["25:40", "Cannot depend"],
    );
    assert_file_refused(
        json_with("\"image\": \"shop/web:2\",", ""),
        &[13],
        &["Container.image should not be null"],
    );
    assert_file_refused(json_with("\"family\": \"shop\",", ""), &[], &["Family should not be null"]);
    assert_file_refused(yaml_with("family: shop", "family:"), &[2], &["Family should not be null"]);
    assert_file_refused(
        yaml_with("SUCCESS", "HEALTHY"),
        &[31],
        &["31:20", "must have health check configured"],
    );
    assert_file_refused(yaml_with("==", "is"), &[34], &["34:39", "Invalid memberOf expression"]);
}

#[test]
fn constraints_that_clash_are_an_error_in_both_places_but_still_register() {
    let platform =
        yaml_with("tags:", "runtimePlatform:\n  operatingSystemFamily: WINDOWS_SERVER_2019_FULL\ntags:");
    let pair = yaml_with(
        "tags:",
        "  - {type: memberOf, expression: \"attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL\"}\ntags:",
    );
    assert_finding(&pair, Severity::Error, &[34, 35], &["can never be placed"]);
    assert_eq!(
        (platform.findings[0].severity, &platform.findings[0].lines[..]),
        (Severity::Error, &[36, 34][..])
    );
    assert!(platform.normalised().is_some() && pair.normalised().is_some());
}

#[test]
fn a_near_miss_in_a_constraint_is_a_warning() {
    assert_finding(
        &json_with("ecs.os-type", "ecs.os-typ"),
        Severity::Warning,
        &[28],
        &["did you mean 'ecs.os-type'?"],
    );
}

#[test]
fn constraints_alone_can_make_a_task_a_windows_task() {
    let under = |expression| {
        let text = SHOP_YAML.replace(LINUX, expression).replace("cpu: 256", "privileged: true")
            + "networkMode: bridge";
        check("shop.yaml", text.as_bytes())
    };
    for expression in
        ["attribute:ecs.os-type != linux", "attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL"]
    {
        assert_finding(
            &under(expression),
            Severity::Error,
            &[12],
            &["'privileged' is not supported on Windows"],
        );
        assert!(under(expression).normalised().is_some());
    }
    assert_eq!(under("attribute:ecs.os-type == windows or attribute:disk exists").findings, []);
}

#[test]
fn each_field_without_effect_is_one_finding_by_name_unless_nothing_is_lost() {
    let accelerated = "resourceRequirements: [{type: InferenceAccelerator, value: d}]\n    image:";
    let checked = check("shop.yaml", SHOP_YAML.replace("image:", accelerated).as_bytes());
    assert_finding(&checked, Severity::Error, &[7, 12], &["resourceRequirements", "cannot be honoured"]);

    let options = json!({"awslogs-group": "g", "awslogs-region": "r", "awslogs-format": "json/emf"});
    let request = single(
        json!({
            "taskRoleArn": "a", "executionRoleArn": "b", "proxyConfiguration": {"containerName": "a"},
            "ephemeralStorage": {"sizeInGiB": 30}, "inferenceAccelerators": [{}], "enableFaultInjection": true,
            "networkMode": "awsvpc", "pidMode": "task", "ipcMode": "task",
        }),
        json!({
            "versionConsistency": "enabled",
            "logConfiguration": {"logDriver": "awslogs", "options": options, "secretOptions": [{"name": "n", "valueFrom": "v"}]},
            "portMappings": [{"containerPort": 80, "name": "http", "appProtocol": "http"}],
            "resourceRequirements": [{"type": "InferenceAccelerator", "value": "d"}],
            "secrets": [{"name": "n", "valueFrom": "v"}], "credentialSpecs": ["c"],
        }),
    );
    let checked = check("all.json", request.to_string().as_bytes());
    let named = |severity| {
        let findings = checked.findings.iter().filter(|finding| finding.severity == severity);
        Vec::from_iter(findings.filter_map(|finding| finding.message.split(' ').next())).join(" ")
    };
    let refused = "inferenceAccelerators enableFaultInjection logConfiguration.options resourceRequirements \
                   credentialSpecs";
    assert_eq!(named(Severity::Error), refused);
    assert_eq!(named(Severity::Warning), "taskRoleArn proxyConfiguration logConfiguration.secretOptions");
    assert!(
        checked.findings.iter().all(|finding| finding.severity == Severity::Error || finding.help.is_some())
    );
    assert!(checked.normalised().is_some());
}

#[test]
fn a_mistake_that_ecs_is_not_known_to_refuse_is_a_warning() {
    let logged = |option: &str, value: &str| {
        let mut options = json!({"awslogs-group": "g", "awslogs-region": "r"});
        options[option] = json!(value);
        json!({"logConfiguration": {"logDriver": "awslogs", "options": options}})
    };
    for (changes, words) in [
        (json!({"firelensConfiguration": {"type": "fluentd"}}), "at least one container has to be"),
        (json!({"logConfiguration": {"logDriver": "awsfirelens"}}), "must be configured in one of"),
        (logged("awslogs-stream-prefix", "a:b"), "become _"),
        (logged("awslogs-group", &"g".repeat(513)), "is cut to 512"),
    ] {
        let checked =
            check("a.json", single(json!({"executionRoleArn": "r"}), changes).to_string().as_bytes());
        let report = checked.render(false);
        assert!(checked.normalised().is_some() && !checked.has_errors(), "{report}");
        assert!(checked.findings.iter().any(|finding| finding.message.contains(words)), "{report}");
    }
}

#[test]
fn colour_is_used_only_when_asked_for() {
    let checked = json_with("tags", "tgas");
    assert!(checked.render(true).contains('\u{1b}') && !checked.render(false).contains('\u{1b}'));
}

#[test]
fn the_example_in_the_docs_is_real_output() {
    let docs = DOCS.replace("\r\n", "\n");
    let block =
        |language: &str| docs.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(check("iis.yaml", block("yaml").as_bytes()).render(false), block("text"));
}
