//! FireLens: what registers, and the configuration that a router gets.

use serde_json::{Value, json};
use stowline_definition::{Plan, plan};
use stowline_model::attribute::capability;
use stowline_model::firelens::RouterContext;

use crate::{register, registered, task, windows, wire, with};

const SURROUNDINGS: RouterContext =
    RouterContext { cluster: "lab", task_arn: "arn:task/1", agent_is_root: true };

fn router(kind: &str, options: Value) -> Value {
    json!({"firelensConfiguration": {"type": kind, "options": options}})
}

fn routed(options: Value) -> Value {
    json!({"logConfiguration": {"logDriver": "awsfirelens", "options": options}})
}

fn planned(request: Value) -> Plan {
    plan(&registered(request), None, &[], &[]).expect("a definition alone always has a plan")
}

/// Returns the router's configuration without its empty lines.
fn configuration(request: Value, surroundings: RouterContext) -> String {
    let spec = planned(request).spec;
    let text = spec.router().expect("there is a router").1.configuration(&spec, surroundings);
    text.expect("the options can be written").replace("\n\n", "\n")
}

/// Returns a task with a router that has a file of its own, a container with every kind of option, and one
/// with none.
fn full(kind: &str, plugin_option: &str) -> Value {
    let mut sender = routed(json!({
        plugin_option: "http", "host": "logs.example", "include-pattern": "[Ee]rror #1", "exclude-pattern": "ping",
        "log-driver-buffer-limit": "2097152", "token": "overridden",
    }));
    sender["logConfiguration"]["secretOptions"] = json!([{"name": "token", "valueFrom": "/logs/token"}]);
    let file = json!({"config-file-type": "file", "config-file-value": "/extra.conf"});
    task([with(router(kind, file), json!({"memoryReservation": 20})), sender, routed(json!({}))])
}

#[test]
fn fluent_bit_gets_the_sections_that_ecs_gives_it() {
    let expected = "\
[INPUT]
    Name forward
    Mem_Buf_Limit 10MB
    unix_path /var/run/fluent.sock
[INPUT]
    Name forward
    Listen 0.0.0.0
    Port 24224
[INPUT]
    Name tcp
    Tag firelens-healthcheck
    Listen 127.0.0.1
    Port 8877
[FILTER]
    Name grep
    Match b-firelens*
    Regex log [Ee]rror #1
[FILTER]
    Name grep
    Match b-firelens*
    Exclude log ping
[FILTER]
    Name record_modifier
    Match *
    Record ecs_cluster lab
    Record ecs_task_arn arn:task/1
    Record ecs_task_definition demo:0
@INCLUDE /extra.conf
[OUTPUT]
    Name null
    Match firelens-healthcheck
[OUTPUT]
    Name http
    Match b-firelens*
    host logs.example
    token ${token_1}
";
    assert_eq!(configuration(full("fluentbit", "Name"), SURROUNDINGS), expected);
    let Plan { spec, rules } = planned(full("fluentbit", "Name"));
    assert_eq!(spec.containers[0].secrets, wire(json!({"token_1": "/logs/token"})));
    assert_eq!([0, 1, 2].map(|index| spec.is_routed(index)), [false, true, true]);
    assert!(rules.required_attributes.contains(&capability::FLUENT_BIT.to_owned()));
}

#[test]
fn fluentd_gets_the_sections_that_ecs_gives_it() {
    let expected = r##"<source>
    @type unix
    path /var/run/fluent.sock
</source>
<source>
    @type forward
    bind 127.0.0.1
    port 24224
</source>
<filter b-firelens**>
    @type grep
    <regexp>
        key log
        pattern "[Ee]rror \#1"
    </regexp>
</filter>
<filter b-firelens**>
    @type grep
    <exclude>
        key log
        pattern ping
    </exclude>
</filter>
<filter **>
    @type record_transformer
    <record>
        ecs_cluster lab
        ecs_task_arn arn:task/1
        ecs_task_definition demo:0
    </record>
</filter>
@include /extra.conf
<match b-firelens**>
    @type http
    host logs.example
    token "#{ENV['token_1']}"
</match>
"##;
    let request = with(full("fluentd", "@type"), json!({"networkMode": "awsvpc"}));
    assert_eq!(configuration(request.clone(), SURROUNDINGS), expected);
    let open = configuration(request.clone(), RouterContext { agent_is_root: false, ..SURROUNDINGS });
    assert_eq!(
        open,
        expected.replace("/var/run/fluent.sock", r##""#{File.umask(0); '/var/run/fluent.sock'}""##)
    );
    assert!(planned(request).rules.required_attributes.contains(&capability::FLUENTD.to_owned()));
}

#[test]
fn a_router_without_a_network_of_its_own_has_only_its_socket() {
    for mode in ["host", "none"] {
        let containers =
            [router("fluentbit", json!({"enable-ecs-log-metadata": "false"})), routed(json!({}))];
        let request = with(task(containers), json!({"networkMode": mode}));
        assert_eq!(
            configuration(request, RouterContext { agent_is_root: false, ..SURROUNDINGS }),
            "[INPUT]\n    Name forward\n    Mem_Buf_Limit 32MB\n    unix_path /var/run/fluent.sock\n    unix_perm 0666\n"
        );
    }
}

#[test]
fn a_value_stays_one_string_for_fluentd() {
    for (value, written) in [
        ("a\n</match>\r\n<source>", r#""a\n</match>\r\n<source>""#),
        ("#{exit}", r#""\#{exit}""#),
        (r#""open\""#, r#""\"open\\\"""#),
        (r#""a" "b""#, r#""\"a\" \"b\"""#),
        ("'a\nb'", r#""'a\nb'""#),
        ("[1,", r#""[1,""#),
        ("", r#""""#),
        ("'quoted already'", "'quoted already'"),
    ] {
        let request = task([router("fluentd", json!({})), routed(json!({"@type": "file", "x": value}))]);
        let text = configuration(request, SURROUNDINGS);
        assert!(text.ends_with(&format!("    @type file\n    x {written}\n</match>\n")), "{text}");
    }
}

#[test]
fn what_a_router_cannot_be_given_is_refused_by_name() {
    let bit = |options| router("fluentbit", options);
    let sending = |options| [bit(json!({})), routed(options)];
    let set = |options| [bit(options), routed(json!({}))];
    let file = |path: &str| set(json!({"config-file-type": "file", "config-file-value": path}));
    for (containers, member, words) in [
        (sending(json!({"Name": "null", "x": "a\n[INPUT]"})), "options.x", "has a line break"),
        (sending(json!({"include-pattern": "a\rb"})), "options.include-pattern", "has a line break"),
        (sending(json!({"Name": "null", "x": " "})), "options.x", "is empty"),
        (sending(json!({"Name": "null", "a\nb": "c"})), r"options.a\nb", "must have a name of letters"),
        (sending(json!({"Name": "null", "[a]": "c"})), "options.[a]", "must have a name of letters"),
        (sending(json!({"name": "null"})), "options.Name", "is missing"),
        ([router("fluentd", json!({})), routed(json!({"Name": "null"}))], "options.@type", "is missing"),
        (sending(json!({"log-driver-buffer-limit": "4m"})), "buffer-limit", "a number of lines"),
        (sending(json!({"log-driver-buffer-limit": "536870912"})), "buffer-limit", "a number of lines"),
        ([bit(json!({})), bit(json!({}))], "[1].firelensConfiguration", "only one container"),
        (
            [json!({}), routed(json!({"Name": "null"}))],
            "logDriver",
            "When awsfirelens log driver is specified",
        ),
        (set(json!({"enable-ecs-log-metadata": "no"})), "enable-ecs-log-metadata", "'true' or 'false'"),
        (set(json!({"config_file": "a"})), "options.config_file", "is unknown"),
        (set(json!({"config-file-type": "url", "config-file-value": "a"})), "type", "'file' or 's3'"),
        (set(json!({"config-file-type": "file"})), "config-file-value", "is required"),
        (set(json!({"config-file-value": "/a"})), "config-file-type", "is required"),
        (file("/fluent-bit/etc/fluent-bit.conf"), "config-file-value", "another path"),
        (file("/a\n@SET a=b"), "config-file-value", "has a line break"),
    ] {
        let found = register(task(containers)).expect_err(words);
        assert!(found.len() == 1 && found[0].path.ends_with(member), "{found:?}");
        assert!(found[0].message.contains(words) && !found[0].message.contains('\n'), "{found:?}");
    }
}

#[test]
fn a_stored_definition_from_before_the_rules_gives_no_configuration() {
    let stored = task([router("fluentbit", json!({})), routed(json!({"Name": "null\n[INPUT]"}))]);
    let spec = plan(&wire(stored), None, &[], &[]).expect("it has a plan").spec;
    let error =
        spec.router().expect("there is a router").1.configuration(&spec, SURROUNDINGS).expect_err("refused");
    assert!(error.contains("\"Name\" has a line break") && error.ends_with("(container b)"), "{error}");
}

#[test]
fn a_router_that_cannot_work_stops_its_task() {
    let pair = |router| task([router, routed(json!({}))]);
    let plain = || router("fluentbit", json!({}));
    let s3 = json!({"config-file-type": "s3", "config-file-value": "arn:aws:s3:::bucket/extra.conf"});
    for (request, words) in [
        (pair(router("fluentbit", s3)), "cannot read files from S3"),
        (with(pair(plain()), windows()), "runs only on Linux"),
        (
            pair(with(plain(), json!({"image": "stowline://host", "command": ["a"]}))),
            "a host process is not a container",
        ),
    ] {
        let reasons = planned(request).spec.unsupported;
        assert!(reasons.len() == 1 && reasons[0].contains("firelensConfiguration"), "{reasons:?}");
        assert!(reasons[0].contains(words), "{reasons:?}");
    }
}
