//! The cases in `fixtures/query-language.json`.

use serde_json::Value;
use stowline_model::time::Timestamp;
use stowline_query::Expression;

use crate::{Machine, parse};

fn machine(record: &Value) -> Machine {
    let text = |field: &str| record[field].as_str().unwrap().to_owned();
    Machine {
        attributes: serde_json::from_value(record["attributes"].clone()).unwrap(),
        groups: serde_json::from_value(record["taskGroups"].clone()).unwrap(),
        connected: record["agentConnected"].as_bool().unwrap(),
        name: text("ec2InstanceId"),
        version: text("agentVersion"),
        tasks: record["runningTasksCount"].as_u64().unwrap().try_into().unwrap(),
        registered_at: Timestamp(text("registeredAt").parse::<jiff::Timestamp>().unwrap().as_millisecond()),
    }
}

#[test]
fn every_case_passes() {
    let file: Value = serde_json::from_str(include_str!("../fixtures/query-language.json")).unwrap();
    let (instances, cases) = (file["instances"].as_array().unwrap(), file["cases"].as_array().unwrap());
    assert!(!cases.is_empty());
    for case in cases {
        let source = case["expression"].as_str().unwrap();
        if case["error"] == true {
            assert!(Expression::parse(source).is_err(), "{}", case["name"]);
        } else {
            let expression = parse(source);
            let matched = instances.iter().filter(|record| expression.matches(&machine(record)));
            assert_eq!(
                matched.map(|record| record["id"].clone()).collect::<Value>(),
                case["matches"],
                "{source}"
            );
        }
    }
}
