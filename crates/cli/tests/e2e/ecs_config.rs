//! An agent's configuration files, as people save them.

use serde_json::Value;

use crate::harness::{Cluster, Home, assert_one_line, pluck};

const CLEAN: &str = "ECS_CLUSTER=default
ECS_INSTANCE_ATTRIBUTES={\"rack\":\"r4\"}
ECS_AVAILABLE_LOGGING_DRIVERS=[\"syslog\"]
ECS_RESERVED_MEMORY=256
";
const FOR_A_SHELL: &str = r#"# This node
export ECS_CLUSTER="default"

  export ECS_INSTANCE_ATTRIBUTES="{\"rack\":\"r4\"}"  # by the door
ECS_AVAILABLE_LOGGING_DRIVERS='["syslog"]'
ECS_RESERVED_MEMORY = 256"#;
const SYSLOG: &str = "attribute:com.amazonaws.ecs.capability.logging-driver.syslog exists";

fn memory(cluster: &Cluster, arn: &str) -> Value {
    let resources = cluster.instance(arn)["registeredResources"].take();
    let at = pluck(&resources, "name").as_array().unwrap().iter().position(|name| name == "MEMORY");
    resources[at.unwrap()]["integerValue"].clone()
}

#[test]
fn every_way_of_saving_the_file_gives_the_same_node() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (number, bytes) in
        [CLEAN.as_bytes(), FOR_A_SHELL.as_bytes(), windows.as_bytes(), &utf16].iter().enumerate()
    {
        let file = cluster.home.path("ecs.config");
        std::fs::write(&file, bytes).unwrap();
        let (agent, arn) = cluster.agent(&format!("node{number}"), &["--ecs-config", &file, "--memory=1024"]);
        assert!(cluster.instances(&format!("attribute:rack == r4 and {SYSLOG}")).contains(&arn), "{number}");
        assert_eq!(memory(&cluster, &arn), 768);
        assert!(!agent.err().contains("ecs.config"), "{}", agent.err());
    }
}

#[test]
fn a_bad_value_is_an_error_with_its_line_and_the_right_form() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    for (line, words) in [
        ("ECS_AVAILABLE_LOGGING_DRIVERS=[syslog]", r#"["json-file","syslog"]"#),
        ("ECS_AVAILABLE_LOGGING_DRIVERS=syslog", r#"["json-file","syslog"]"#),
        (r#"ECS_INSTANCE_ATTRIBUTES=[{"rack":"r4"}]"#, r#"object of strings such as {"rack":"r4"}"#),
        ("ECS_ENABLE_TASK_IAM_ROLE=maybe", "true or false"),
        ("ECS_CLUSTER=$(hostname)", "letters, digits"),
        ("ECS_CLUSTER='lab", "not closed"),
        ("ECS_CLUSTER lab", "NAME=value"),
    ] {
        let file = cluster.home.file("ecs.config", format!("{CLEAN}{line}\n"));
        let finished = cluster.home.agent(&cluster.url(), "node", &["--ecs-config", &file]).finish();
        assert!(finished.err.contains("ecs.config, line 5: "), "{}", finished.err);
        assert_one_line(finished, 1, words);
    }
}

#[test]
fn a_line_without_effect_is_a_warning_and_variables_and_flags_win() {
    let mut home = Home::without_docker();
    home.set(("ECS_RESERVED_MEMORY", "24"));
    let more = "ECS_CLUSTER=lab\nECS_PROXY_LOGIN={\"password\":\"hunter2\"}\n";
    let file = home.file("ecs.config", format!("{more}{CLEAN}"));
    let cluster = Cluster::start(home, &["server"]);
    let flags = ["--ecs-config", &file, "--memory=1024", "--attribute=rack=r5", "--logging-driver=gelf"];
    let (agent, arn) = cluster.agent("node", &flags);
    assert_eq!(memory(&cluster, &arn), 1000);
    let query = format!("attribute:rack == r5 and {SYSLOG} and {}", SYSLOG.replace("syslog", "gelf"));
    assert_eq!(cluster.instances(&query), [arn]);
    let warnings = agent.err();
    assert!(warnings.contains("line 1: ECS_CLUSTER has no effect: line 3 sets it again"), "{warnings}");
    assert!(warnings.contains("line 2: ECS_PROXY_LOGIN has no effect") && !warnings.contains("hunter2"));
}

#[test]
fn the_toml_file_takes_a_templates_empty_values_and_names_a_pasted_space() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let text = "cluster = \"\"\rca-file = \"\"\rlogging-driver = [\"syslog\"]\r";
    let pasted = cluster.home.file("pasted.toml", text.replace(" [", "\u{a0}["));
    let refused = cluster.home.run(&["agent", "--config", &pasted]);
    assert!(
        refused.code == Some(2) && refused.err.contains("line 3 has a no-break space"),
        "{}",
        refused.err
    );
    let (_agent, arn) = cluster.agent("node", &["--config", &cluster.home.file("agent.toml", text)]);
    assert_eq!(cluster.instances(SYSLOG), [arn]);
}
