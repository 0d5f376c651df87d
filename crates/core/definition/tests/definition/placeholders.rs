//! `--var`, and what is said of a placeholder that it does not fill.

use serde_json::{Value, json};
use stowline_definition::file::{Checked, Inputs, Severity, load};

use crate::findings::{assert_file_refused, assert_finding};
use crate::templates::STACK;
use crate::{SHOP_JSON, SHOP_YAML, named, request_of};

const HOSTILE: &str = "a\", \"privileged\": true, \"b\": \"'\\\n  user: root # ${V} {{V}} é\u{f0000}";

/// Loads the sample with the first occurrence of one piece replaced.
#[track_caller]
fn filled(sample: &str, from: &str, to: &str, variables: &[(&str, &str)]) -> Checked {
    assert!(sample.contains(from), "{from}");
    let inputs = Inputs { variables: named(variables), ..Inputs::default() };
    load("shop", sample.replacen(from, to, 1).as_bytes(), &inputs)
}

fn shop() -> Value {
    request_of(&filled(SHOP_JSON, "", "", &[]))
}

#[test]
fn each_form_is_filled_in_a_string_or_in_the_place_of_a_value() {
    for form in [
        "${N}",
        "${ N }",
        "${~ N ~}",
        "${jsonencode(N)}",
        "{{- N -}}",
        "{{ ssm `N` }}",
        "{{N}}",
        "{{ N }}",
        "${{ N }}",
        "${N:-1}",
        "{{ must_env `N` }}",
        "{{env `N` `1`}}",
    ] {
        for sample in [SHOP_JSON, SHOP_YAML] {
            for (from, to, value) in [
                ("shop/web:2", format!("{form}/web:2"), "shop"),
                ("256", form.to_owned(), "256"),
                ("false", form.to_owned(), "false"),
                ("Web", form.to_owned(), "Web"),
            ] {
                let checked = filled(sample, from, &to, &[("N", value)]);
                assert_eq!((request_of(&checked), checked.findings), (shop(), vec![]), "{to}");
            }
        }
    }
    for (from, to, variables) in [
        (
            "shop/web:2",
            "{{ tfstate `repository.all['web'].url` }}",
            &[("repository.all['web'].url", "shop/web:2")][..],
        ),
        ("256", "$CPU", &[("CPU", "256")][..]),
        ("shop/web:2", "<IMAGE1_NAME>", &[("IMAGE1_NAME", "shop/web:2")]),
        ("web:2", "web:{{ env `TAG` `2` }}", &[]),
        ("\"Name\"", "\"N${rest}\"", &[("rest", "ame")]),
    ] {
        assert_eq!(request_of(&filled(SHOP_JSON, from, to, variables)), shop(), "{to}");
    }
}

#[test]
fn a_value_stays_text_whatever_it_holds() {
    let mut expected = shop();
    expected["containerDefinitions"][1]["dockerLabels"]["Name"] = json!(HOSTILE);
    for (sample, from, to) in [
        (SHOP_JSON, "\"Web\"", "\"${V}\""),
        (SHOP_JSON, "\"Web\"", "${V}"),
        (SHOP_YAML, "Web", "{{V}}"),
        (SHOP_YAML, "Web", "'${V}'"),
        (SHOP_YAML, "Web", "\"{{V}}\""),
        (SHOP_YAML, "Web", "|-\n        ${V}"),
    ] {
        let checked = filled(sample, from, to, &[("V", HOSTILE)]);
        assert_eq!((request_of(&checked), checked.findings), (expected.clone(), vec![]), "{to}");
    }
    let checked = filled(STACK, "${!HOME} ${Logs}", "{{V}}", &[("V", "${Stage}")]);
    assert_eq!(
        request_of(&checked)["containerDefinitions"][0]["environment"][1]["value"],
        "${Stage} us-east-1"
    );
}

#[test]
fn outside_a_json_string_a_value_may_be_json() {
    let command = |to: &str, value: &str| {
        let text = format!(r#"[{{"name": "a", "image": "b", "memory": 8, "command": {to}}}]"#);
        request_of(&filled(&text, "", "", &[("C", value)]))["containerDefinitions"][0]["command"].take()
    };
    assert_eq!(command("${C}", r#"["a", "b"]"#), json!(["a", "b"]));
    assert_eq!(command("[{{C}}, \"z\"]", r#""a", "b""#), json!(["a", "b", "z"]));
    assert_eq!(command("[{{C}}]", "--config=//a"), json!(["--config=//a"]));
    assert_eq!(command("[{{C}}]", r#""a"], "user": ["b""#), json!([r#""a"], "user": ["b""#]));
}

#[test]
fn findings_keep_their_line_after_a_value_of_many_lines() {
    for (sample, line) in [(SHOP_JSON, 17), (SHOP_YAML, 14)] {
        let text = sample.replace("portMappings", "portMapings");
        assert_file_refused(
            filled(&text, "shop/migrate", "${V}", &[("V", &"é\n".repeat(40))]),
            &[line],
            &["unknown key"],
        );
    }
    assert_file_refused(
        filled(SHOP_JSON, "256", "${V}", &[("V", "[\n\n1]")]),
        &[15],
        &["cpu must be a whole number"],
    );
}

#[test]
fn a_placeholder_that_breaks_the_file_is_named_with_its_flag() {
    let text = SHOP_JSON.replace("8080", "{{port}}");
    assert_file_refused(
        filled(&text, "256", "$CPU", &[]),
        &[15, 17],
        &["$CPU, {{port}}", "--var CPU=VALUE --var port=VALUE"],
    );
    assert_file_refused(
        filled(SHOP_YAML, "shop/web:2", "{{repo}}:2", &[]),
        &[11],
        &["{{repo}}", "--var repo=VALUE"],
    );
    assert_file_refused(filled(SHOP_YAML, "10, ", "${n}, ", &[]), &[9], &["${n}", "--var n=VALUE"]);
    assert_file_refused(
        filled(SHOP_JSON, "256", "{{ cpu | default(1) }}", &[]),
        &[15],
        &["any other template language"],
    );
}

#[test]
fn a_placeholder_inside_a_string_is_a_warning_and_shell_text_is_left_alone() {
    let tagged = filled(SHOP_JSON, "web:2", "web:${TAG}", &[]);
    assert_finding(&tagged, Severity::Warning, &[14], &["${TAG} is not filled in", "--var TAG=VALUE"]);
    assert!(tagged.normalised().is_some());
    // ECS would refuse this family, so there is only a draft.
    let family = filled(SHOP_JSON, "shop", "{{app}}", &[]);
    assert_finding(&family, Severity::Warning, &[2], &["{{app}}"]);
    assert_eq!((&request_of(&family)["family"], family.normalised()), (&json!("{{app}}"), None));
    let unnamed = SHOP_JSON.replace("\"image\": \"shop/migrate:1.10\",", "");
    assert!(filled(&unnamed, "migrate", "${N}", &[]).has_errors());

    let shell = "echo ${HOME} $USER ${1} ${A:-b} <EOF>";
    let checked = filled(SHOP_JSON, "--steps", shell, &[("USER", "x"), ("OTHER", "y")]);
    assert_eq!(request_of(&checked)["containerDefinitions"][0]["command"][1], shell);
    assert_eq!((checked.findings, checked.used_variables.len()), (vec![], 0));
    for text in ["{{.Name}}/{{.ID}}", "$${V}", "<b>"] {
        let checked = filled(SHOP_JSON, "Web", text, &[("V", "x"), ("b", "x")]);
        assert_eq!(request_of(&checked)["containerDefinitions"][1]["dockerLabels"]["Name"], text);
        assert_eq!(checked.findings, []);
    }
}

#[test]
fn a_template_that_is_filled_writes_a_literal_placeholder_with_two_dollars() {
    let checked = filled(SHOP_JSON, "--steps", "${V} $${HOME} $$", &[("V", "$${x}"), ("HOME", "no")]);
    assert_eq!(request_of(&checked)["containerDefinitions"][0]["command"][1], "$${x} ${HOME} $$");
}

#[test]
fn filling_is_bounded() {
    let checked = filled(SHOP_JSON, "Web", &"${V}".repeat(100), &[("V", &"x".repeat(100_000))]);
    assert_file_refused(checked, &[], &["--var adds more than 4 MiB"]);
}
