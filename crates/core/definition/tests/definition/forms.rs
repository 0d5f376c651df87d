//! A file as people really save it gives the clean file's result.

use serde_json::{Value, json};
use stowline_definition::Normalised;
use stowline_definition::file::{check, decode, read_value};

use crate::{SHOP_JSON, SHOP_YAML, register, with};

fn shop() -> Value {
    serde_json::from_str(SHOP_JSON).expect("the sample is plain JSON")
}

#[track_caller]
fn loaded(name: &str, bytes: impl AsRef<[u8]>) -> Normalised {
    let checked = check(name, bytes.as_ref());
    assert_eq!(checked.render(false), "");
    checked.normalised().expect("a file without findings registers")
}

#[track_caller]
fn assert_loads_as_sample(name: &str, bytes: impl AsRef<[u8]>) {
    assert_eq!(Ok(loaded(name, bytes)), register(shop()));
}

/// Returns the sample with each piece of text replaced. Every piece must occur.
#[track_caller]
fn edited(sample: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(sample.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    })
}

#[test]
fn the_content_decides_between_json_and_yaml() {
    for name in ["shop.json", "shop.yaml", "-"] {
        assert_loads_as_sample(name, SHOP_JSON);
        assert_loads_as_sample(name, SHOP_YAML);
    }
    assert_loads_as_sample("flow.yml", edited(SHOP_JSON, &[(r#""shop","#, "shop, # a comment")]));
    assert_loads_as_sample("shop.yaml", format!("---\n{SHOP_YAML}---\n"));
}

#[test]
fn encodings_and_line_endings_do_not_matter() {
    for sample in [SHOP_JSON, SHOP_YAML] {
        let marked = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
        assert_loads_as_sample("shop", &marked);
        assert_loads_as_sample("shop", Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes)));
        assert_loads_as_sample("shop", Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes)));
        assert_loads_as_sample("shop", sample.replace('\n', "\r"));
    }
}

#[test]
fn comments_and_trailing_commas_are_ignored() {
    let edits = [
        ("\"family\"", "/* why */ \"$schema\": \"s\", \"//\": 1, \"//\": 2, \"_comment\": [], family"),
        ("\"till\" }]", "'till', },], // the end"),
    ];
    assert_loads_as_sample("shop.json", format!("// first\n{}", edited(SHOP_JSON, &edits)));
}

#[test]
fn scalars_may_be_written_as_another_type() {
    let edits = [
        ("\"512\"", "512.0"),
        ("\"1024\"", "1024"),
        ("256", "\" 256\""),
        ("8080", "8.08e3"),
        ("false", "\"False\""),
        ("\"10\"", "10"),
        ("\"1.10\"", "1.10"),
    ];
    assert_loads_as_sample("shop.json", edited(SHOP_JSON, &edits));
    assert_loads_as_sample(
        "shop.yaml",
        edited(SHOP_YAML, &[("false", "no"), ("1.10\n      -", "!!str 1.10\n      -")]),
    );
}

#[test]
fn the_case_of_keys_and_enumerated_values_is_free_but_not_of_user_keys() {
    let edits = [
        ("\"containerDefinitions", "\"ContainerDefinitions"),
        ("\"dockerLabels", "\"DockerLabels"),
        ("\"cpu", "\"CPU"),
        ("{ \"name", "{ \"Name"),
        ("\"tags", "\"Tags"),
        ("tcp", "TCP"),
        ("SUCCESS", "success"),
    ];
    assert_loads_as_sample("shop.json", edited(SHOP_JSON, &edits));
}

#[test]
fn describe_output_loads_wrapped_or_not() {
    let Normalised { definition, tags } = register(shop()).unwrap();
    let extras = json!({
        "taskDefinitionArn": "arn", "revision": 7, "status": "ACTIVE", "registeredAt": "2024-01-01T00:00:00Z",
        "registeredBy": "me", "deregisteredAt": 1.5, "ipcMode": null, "pidMode": "", "taskRoleArn": "",
        "networkMode": "default", "proxyConfiguration": null,
    });
    let mut described = with(json!(definition), extras);
    let container = &mut described["containerDefinitions"][0];
    *container = with(container.take(), json!({"links": null, "user": "", "memory": "", "privileged": null}));
    let tags = json!([{"key": "aws:cloudformation:stack-name", "value": "s"}, tags[0]]);

    assert_loads_as_sample("shop.json", with(described.clone(), json!({"tags": tags})).to_string());
    let inner = with(described, json!({"tags": []}));
    assert_loads_as_sample(
        "shop.json",
        json!({"taskDefinition": inner, "tags": tags, "ResponseMetadata": {}}).to_string(),
    );
}

#[test]
fn a_bare_container_list_takes_its_family_from_the_file_name() {
    let list = json!([{"name": "a", "image": "busybox", "memory": 8}]).to_string();
    for (name, family) in [("ecs/web app.json.tpl", "web-app"), (r"C:\x\.api_1.json", "api_1"), ("-", "task")]
    {
        assert_eq!(loaded(name, &list).definition.family.unwrap(), family);
    }
}

#[test]
fn yaml_anchors_and_merge_keys_are_followed() {
    let text = "x-base: &base {image: busybox, memory: 8, command: &run [go]}\n\
                family: demo\ncontainerDefinitions:\n- {<<: *base, name: a, memory: 16, entryPoint: *run}";
    let container =
        json!({"name": "a", "image": "busybox", "memory": 16, "command": ["go"], "entryPoint": ["go"]});
    assert_eq!(
        Ok(loaded("demo.yaml", text)),
        register(json!({"family": "demo", "containerDefinitions": [container]}))
    );
}

#[test]
fn other_files_are_read_with_the_same_tolerance() {
    let expected =
        Ok(json!([{"count": 2, "Share": 0.5, "on": true, "attributes": {"gpu": null, "zone": ""}}]));
    let json = "\u{feff}[{\"count\": 2, \"Share\": 0.5, on: true, // c\r\n\"attributes\": {\"gpu\": null, \"zone\": \"\"},},]";
    assert_eq!(read_value("fleet.json", json.as_bytes()), expected);
    assert_eq!(
        read_value("fleet", b"- count: 2\n  Share: .5\n  on: True\n  attributes: {gpu: ~, zone: ''}"),
        expected
    );
    let error = read_value("fleet.json", b"[{\"count\": 1,\n\"count\": 2}]").unwrap_err();
    assert!(error.contains("duplicate key 'count'") && error.contains("fleet.json:2:1"), "{error}");
}

#[test]
fn decoding_leaves_line_endings_alone_and_guesses_no_code_page() {
    assert_eq!(decode(b"\xef\xbb\xbfa = 1\r\n").unwrap(), "a = 1\r\n");
    assert_eq!(decode(b"\xff\xfea\0").unwrap(), "a");
    assert_eq!(decode(b"").unwrap(), "");
    for (bytes, cause) in [
        (&b"a\nGr\xfc\xdfe"[..], "line 2 is not valid UTF-8; save the file as UTF-8"),
        (b"\xff\xfea\0\n\0b", "line 2 is not valid UTF-16LE"),
        (b"a\0=\x001\0", "line 1 holds a NUL byte, as UTF-32 and UTF-16 without a byte-order mark do"),
        (b"\xff\xfe\0\0a\0\0\0", "line 1 holds a NUL byte"),
        (b"a\r\nb\rc\x1a", "line 3 holds Ctrl-Z"),
        (b"a\n\xef\xbb\xbfb", "line 2 begins with a stray byte-order mark"),
    ] {
        let error = decode(bytes).unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}
