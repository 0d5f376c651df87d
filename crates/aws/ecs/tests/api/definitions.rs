//! Task definitions.

use serde_json::{Value, json};
use stowline_apitest::{TestServer, after, merged, text, toolbox};

use crate::SERVICES;

fn app() -> [Value; 1] {
    [toolbox("app", &["pause"], json!({}))]
}

#[test]
fn a_bad_definition_is_a_client_exception_and_uses_up_no_revision() {
    let server = TestServer::start(SERVICES);
    let cycle = [toolbox("a", &[], after("b", "START")), toolbox("b", &[], after("a", "START"))];
    let good = json!({"family": "app", "containerDefinitions": app()});
    for (change, words) in [
        (json!({"containerDefinitions": []}), "Container list cannot be empty."),
        (json!({"containerDefinitions": cycle}), "cycle"),
        (json!({"containerDefinitions": [cycle[0]]}), "Cannot depend on container + 'b'"),
        (json!({"containerDefinitions": [toolbox("a", &[], after("b", "SOON"))]}), "dependsOn[0].condition"),
        (
            json!({"placementConstraints": [{"type": "distinctInstance"}]}),
            "'distinctInstance' is not supported.",
        ),
        (
            json!({"placementConstraints": [{"type": "memberOf", "expression": "attribute:a =="}]}),
            "attribute:a ==",
        ),
    ] {
        server.refuses("RegisterTaskDefinition", merged(good.clone(), change), "ClientException", words);
    }
    assert_eq!(server.call("RegisterTaskDefinition", good)["taskDefinition"]["revision"], 1);
}

#[test]
fn revisions_are_listed_deregistered_and_deleted() {
    let server = TestServer::start(SERVICES);
    for family in ["web", "web", "web", "web-2", "api"] {
        server.register(&app(), json!({"family": family}));
    }
    let named = |reference| json!({"taskDefinition": reference});
    server.refuses("DeregisterTaskDefinition", named("web"), "ClientException", "Revision is missing.");
    for reference in ["web:3", "api:1"] {
        assert_eq!(
            server.call("DeregisterTaskDefinition", named(reference))["taskDefinition"]["status"],
            "INACTIVE"
        );
    }
    assert_eq!(server.call("DescribeTaskDefinition", named("web"))["taskDefinition"]["revision"], 2);
    server.refuses(
        "DescribeTaskDefinition",
        named("api"),
        "ClientException",
        "Unable to describe task definition.",
    );

    let list = |request| {
        let arns = server.all("ListTaskDefinitions", request, "taskDefinitionArns");
        arns.as_array()
            .unwrap()
            .iter()
            .map(|arn| text(arn).rsplit('/').next().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(list(json!({})), "web:1 web:2 web-2:1");
    assert_eq!(list(json!({"sort": "DESC"})), "web-2:1 web:2 web:1");
    assert_eq!(list(json!({"familyPrefix": "web"})), "web:1 web:2");
    assert_eq!(list(json!({"status": "INACTIVE"})), "api:1 web:3");
    let families = |request| server.all("ListTaskDefinitionFamilies", request, "families");
    assert_eq!(families(json!({})), json!(["api", "web", "web-2"]));
    assert_eq!(families(json!({"familyPrefix": "we"})), json!(["web", "web-2"]));
    assert_eq!(families(json!({"status": "INACTIVE"})), json!(["api"]));

    let deleted =
        server.call("DeleteTaskDefinitions", json!({"taskDefinitions": ["web:3", "web:1", "web:9"]}));
    assert_eq!(deleted["failures"].as_array().unwrap().len(), 2);
    assert_eq!(list(json!({"status": "DELETE_IN_PROGRESS"})), "web:3");
}
