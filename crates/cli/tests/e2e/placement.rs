//! Placement through the API and `explain`, on mixed fleets.

use serde_json::{Value, json};
use stowline_model::platform::WINDOWS_FAMILIES;

use crate::harness::{Cluster, Home, example, pluck, text, toolbox};

const UNSATISFIED: &str = "MemberOf placement constraint unsatisfied.";

fn member_of(expressions: &[&str]) -> Value {
    let constraints =
        expressions.iter().map(|expression| json!({"type": "memberOf", "expression": expression}));
    json!({"placementConstraints": constraints.collect::<Value>()})
}

fn nodes(family: &str, count: u32) -> Value {
    json!({"count": count, "cpu": 4096, "memory": 8192, "attributes": {"ecs.os-family": family}})
}

fn app() -> [Value; 1] {
    [toolbox("app", &["pause"], json!({}))]
}

fn assert_lands_on(cluster: &Cluster, rules: Value, family: &str) {
    let allowed = cluster.instances(&format!("attribute:ecs.os-family == {family}"));
    let reply =
        cluster.call("RunTask", json!({"taskDefinition": cluster.register(&app(), rules), "count": 4}));
    let landed: Vec<String> = serde_json::from_value(pluck(&reply["tasks"], "containerInstanceArn")).unwrap();
    assert!(landed.len() == 4 && landed.iter().all(|arn| allowed.contains(arn)), "{family}: {reply}");
    cluster.task_is(text(&reply["tasks"][3]["taskArn"]), "RUNNING");
}

#[test]
fn each_task_lands_on_its_own_family_and_one_that_names_none_on_linux() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    let _windows = cluster.simulate(WINDOWS_FAMILIES.iter().map(|family| nodes(family, 2)).collect());
    for family in WINDOWS_FAMILIES.into_iter().chain(["LINUX"]) {
        assert_lands_on(&cluster, member_of(&[&format!("attribute:ecs.os-family == {family}")]), family);
        assert_lands_on(&cluster, json!({"runtimePlatform": {"operatingSystemFamily": family}}), family);
    }
    assert_lands_on(&cluster, json!({}), "LINUX");
}

#[test]
fn constraints_that_clash_register_and_then_fail_naming_the_pair() {
    let clash = ["attribute:ecs.os-family == WINDOWS_SERVER_2019_FULL", "attribute:ecs.os-type == linux"];
    let cluster = Cluster::start(Home::new(), &["up"]);
    let _windows =
        cluster.simulate(json!([nodes("WINDOWS_SERVER_2019_FULL", 2), nodes("WINDOWS_SERVER_2022_CORE", 2)]));
    let reply =
        cluster.call("RunTask", json!({"taskDefinition": cluster.register(&app(), member_of(&clash))}));
    assert_eq!(
        (&reply["tasks"], pluck(&reply["failures"], "reason")),
        (&json!([]), json!(vec![UNSATISFIED; 5]))
    );
    assert!(clash.iter().all(|side| text(&reply["failures"][0]["detail"]).contains(side)), "{reply}");

    let mut definition = member_of(&clash);
    (definition["family"], definition["containerDefinitions"]) = (json!("clash"), json!(app()));
    let checked = cluster.home.run(&["check", &cluster.home.file("clash.json", format!("{definition:#}"))]);
    assert!(
        checked.code == Some(1) && clash.iter().all(|side| checked.err.contains(side)),
        "{}",
        checked.err
    );
    let strict = Cluster::start(Home::new(), &["server", "--strict-constraints"]);
    strict.refuses("RegisterTaskDefinition", definition, "ClientException", clash[1]);
    strict.register(&app(), member_of(&clash[..1]));
}

#[test]
fn explain_foretells_what_run_task_does_and_places_nothing() {
    let cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([{"count": 3, "cpu": 1024, "memory": 150}]));
    let definition = cluster.register(&app(), json!({}));
    let explained = cluster.home.run(&["explain", &definition, "--count", "10", "--json"]);
    let explanation: Value = serde_json::from_str(&explained.out).unwrap();
    assert_eq!((explained.code, &explanation["placed"]), (Some(1), &json!(6)));

    let reply = cluster.call("RunTask", json!({"taskDefinition": definition, "count": 10}));
    assert_eq!(reply["tasks"].as_array().unwrap().len(), 6);
    assert_eq!(pluck(&reply["failures"], "reason"), json!(vec!["RESOURCE:MEMORY"; 3]));
    let shortage = "needs 64 MiB, has 22";
    assert!(text(&reply["failures"][0]["detail"]).contains(shortage), "{reply}");
    for flags in [&[][..], &["--node", "sim-2"], &["--node", text(&reply["failures"][0]["arn"])]] {
        let explained = cluster.home.run(&[&["explain", &definition], flags].concat());
        assert!(
            explained.code == Some(1) && explained.out.contains(shortage),
            "{}{}",
            explained.out,
            explained.err
        );
    }
}

#[test]
fn explain_works_offline_on_a_fleet_file() {
    let (home, fleet) = (Home::new(), example("fleet.json"));
    let refused = home.run(&["explain", &example("windows-iis.json"), "--fleet", &fleet]);
    assert!(refused.code == Some(1) && refused.out.contains("needs 6144 MiB, has 4096"), "{}", refused.out);
    let web =
        ["explain", &example("web.json"), "--fleet", &fleet, "--json", "--constraint", "distinctInstance"];
    assert_eq!(serde_json::from_str::<Value>(&home.ok(&web)).unwrap()["room"], 8);
}

#[test]
fn request_constraints_strategies_attributes_and_draining_all_steer_placement() {
    let cluster = Cluster::server();
    let _nodes = cluster.simulate(json!([nodes("LINUX", 3)]));
    let (definition, instances) = (cluster.register(&app(), json!({})), cluster.instances(""));
    let run = |count: u32, mut request: Value| {
        (request["taskDefinition"], request["count"]) = (json!(definition), json!(count));
        let reply = cluster.call("RunTask", request);
        let landed = pluck(&reply["tasks"], "containerInstanceArn");
        let copies =
            instances.iter().map(|arn| landed.as_array().unwrap().iter().filter(|on| *on == arn).count());
        (copies.collect::<Vec<_>>(), reply["failures"][0]["reason"].clone())
    };
    let attribute =
        |index: usize, value| json!({"name": "phase", "value": value, "targetId": instances[index]});
    cluster.call("PutAttributes", json!({"attributes": [attribute(0, "old"), attribute(1, "new")]}));
    assert_eq!(run(2, member_of(&["attribute:phase != old"])), (vec![0, 2, 0], Value::Null));
    assert_eq!(run(3, json!({"placementStrategy": [{"type": "binpack", "field": "MEMORY"}]})).0, [0, 3, 0]);
    let distinct = json!({"group": "one-each", "placementConstraints": [{"type": "distinctInstance"}]});
    assert_eq!(
        run(4, distinct),
        (vec![1, 1, 1], json!("DistinctInstance placement constraint unsatisfied."))
    );
    cluster.call(
        "UpdateContainerInstancesState",
        json!({"containerInstances": [instances[0]], "status": "DRAINING"}),
    );
    assert_eq!(run(4, json!({"group": "fresh"})).0, [0, 2, 2]);
    assert_eq!(cluster.instances("attribute:phase !exists or attribute:phase != old"), instances[1..]);
    cluster.refuses(
        "ListContainerInstances",
        json!({"filter": "attribute:a = b"}),
        "InvalidParameterException",
        "^",
    );
}
