//! The operations of Parameter Store and Secrets Manager, served in this process.

#![allow(clippy::unwrap_used)]

use serde_json::json;
use stowline_apitest::secrets::{ELSEWHERE, FIRST, SECOND, create, manager, paged, put, ssm};
use stowline_apitest::{Api, TestServer, merged, pluck};
use stowline_gateway::Services;

const SERVICES: Services = Services(&[&stowline_secrets::Secrets, &stowline_iam::Iam]);

#[test]
fn parameters_are_found_by_path_name_and_tag() {
    let server = TestServer::start(SERVICES);
    for name in ["/shop/a", "/shop/b", "/shop/deep/c", "/shop/d", "/shopping/e", "shop"] {
        put(&server, name, "x");
    }
    let tagged = json!({"ResourceType": "Parameter", "ResourceId": "/shop/b"});
    let tags = json!([{"Key": "old", "Value": "1"}, {"Key": "team", "Value": "web"}]);
    ssm(&server, "AddTagsToResource", merged(tagged.clone(), json!({"Tags": tags})));
    ssm(&server, "RemoveTagsFromResource", merged(tagged.clone(), json!({"TagKeys": ["old"]})));
    assert_eq!(ssm(&server, "ListTagsForResource", tagged)["TagList"], json!([tags[1]]));

    let names = |operation: &str, request| {
        paged(&server, &format!("AmazonSSM.{operation}"), request, "Parameters", "Name")
    };
    assert_eq!(
        names("GetParametersByPath", json!({"Path": "/shop/"})),
        json!(["/shop/a", "/shop/b", "/shop/d"])
    );
    assert_eq!(names("GetParametersByPath", json!({"Path": "/shop", "Recursive": true}))[3], "/shop/deep/c");
    assert_eq!(names("GetParametersByPath", json!({"Path": "/"})), json!(["shop"]));
    for (key, option, value, expected) in [
        ("Name", "Equals", "/shop", json!(["shop"])),
        ("Name", "BeginsWith", "/shop/d", json!(["/shop/d", "/shop/deep/c"])),
        ("Name", "Contains", "ping", json!(["/shopping/e"])),
        ("tag:team", "Equals", "web", json!(["/shop/b"])),
        ("Type", "Equals", "SecureString", json!([])),
    ] {
        let filters = json!({"ParameterFilters": [{"Key": key, "Option": option, "Values": [value]}]});
        assert_eq!(names("DescribeParameters", filters), expected, "{key} {option}");
    }
}

#[test]
fn a_bad_request_gets_the_exception_of_aws_and_its_value_is_not_quoted() {
    let server = TestServer::start(SERVICES);
    put(&server, "taken", "x");
    create(&server, "taken", "x");
    let (invalid, long) = ("ValidationException", "4242".repeat(20_000));
    let parameter = ("AmazonSSM.PutParameter", json!({"Name": "new", "Type": "String", "Value": "4242"}));
    let secret = ("secretsmanager.CreateSecret", json!({"Name": "new", "SecretString": "4242"}));
    for ((target, sound), fault, kind, words) in [
        (&parameter, json!({"Name": "taken"}), "ParameterAlreadyExists", "Overwrite"),
        (&parameter, json!({"Name": "a/b"}), invalid, "begins with a slash"),
        (&parameter, json!({"Name": "/a b"}), invalid, "only letters"),
        (&parameter, json!({"Name": "/AWS/x"}), invalid, "reserved"),
        (&parameter, json!({"Name": "/a".repeat(16)}), "HierarchyLevelLimitExceededException", "15"),
        (&parameter, json!({"Type": null}), invalid, "Type is required"),
        (&parameter, json!({"Value": 4242}), "SerializationException", "Value"),
        (&parameter, json!({"Value": long[..4097]}), invalid, "4096 bytes"),
        (&parameter, json!({"Value": long[..8193], "Tier": "Advanced"}), invalid, "8192"),
        (&parameter, json!({"AllowedPattern": r"\d{3}"}), "ParameterPatternMismatchException", "pattern"),
        (&parameter, json!({"Tags": [{"Key": "aws:x"}]}), invalid, "reserved"),
        (
            &parameter,
            json!({"Policies": r#"[{"Type":"Expiration"}]"#}),
            "UnsupportedFeatureException",
            "policies",
        ),
        (&secret, json!({"Name": "taken"}), "ResourceExistsException", "taken"),
        (&secret, json!({"Name": "a:b"}), invalid, "name"),
        (&secret, json!({"SecretString": long}), invalid, "65536"),
        (&secret, json!({"SecretString": 4242}), "SerializationException", "SecretString"),
        (&secret, json!({"SecretString": null, "SecretBinary": "4242!"}), invalid, "Base64"),
        (&secret, json!({"SecretBinary": "4242"}), "InvalidParameterException", "not both"),
        (&secret, json!({"ClientRequestToken": "short"}), invalid, "32 to 64"),
    ] {
        let reply = server.refuses(target, merged(sound.clone(), fault), kind, words);
        assert!(!reply.to_string().contains("4242"), "{reply}");
    }
    server.refuses("AmazonSSM.GetParameter", json!({"Name": "new"}), "ParameterNotFound", "new");
    assert_eq!(pluck(&manager(&server, "ListSecrets", json!({}))["SecretList"], "Name"), json!(["taken"]));
}

#[test]
fn stages_move_between_versions_and_a_repeated_request_changes_nothing() {
    let server = TestServer::start(SERVICES);
    let arn = create(&server, "db", "one");
    assert_eq!(create(&server, "db", "one"), arn);
    let of_db = |more| merged(json!({"SecretId": arn}), more);
    let call = |operation, more| manager(&server, operation, of_db(more));
    let stages = || call("DescribeSecret", json!({}))["VersionIdsToStages"].take();
    let pending =
        json!({"SecretString": "two", "ClientRequestToken": SECOND, "VersionStages": ["AWSPENDING"]});
    assert_eq!(call("PutSecretValue", pending.clone()), call("PutSecretValue", pending.clone()));
    let changed = of_db(merged(pending, json!({"SecretString": "other"})));
    server.refuses("secretsmanager.PutSecretValue", changed, "ResourceExistsException", SECOND);
    assert_eq!(stages(), json!({FIRST: ["AWSCURRENT"], SECOND: ["AWSPENDING"]}));

    let promote = json!({"VersionStage": "AWSCURRENT", "MoveToVersionId": SECOND});
    let target = "secretsmanager.UpdateSecretVersionStage";
    server.refuses(target, of_db(promote.clone()), "InvalidParameterException", FIRST);
    call("UpdateSecretVersionStage", merged(promote, json!({"RemoveFromVersionId": FIRST})));
    assert_eq!(stages(), json!({FIRST: ["AWSPREVIOUS"], SECOND: ["AWSCURRENT", "AWSPENDING"]}));

    for _ in 0..99 {
        call("UpdateSecret", json!({"SecretBinary": "AP8="}));
    }
    assert_eq!(call("GetSecretValue", json!({}))["SecretBinary"], "AP8=");
    assert_eq!(call("GetSecretValue", json!({"VersionStage": "AWSPENDING"}))["SecretString"], "two");
    let oldest = of_db(json!({"VersionId": FIRST}));
    server.refuses("secretsmanager.GetSecretValue", oldest, "ResourceNotFoundException", FIRST);
    for (all, count) in [(false, 3), (true, 100)] {
        let request = of_db(json!({"IncludeDeprecated": all}));
        let ids = paged(&server, "secretsmanager.ListSecretVersionIds", request, "Versions", "VersionId");
        assert_eq!(ids.as_array().unwrap().len(), count);
    }
}

#[test]
fn a_deleted_secret_can_be_restored_and_its_arn_never_reaches_its_successor() {
    let server = TestServer::start(SERVICES);
    let [old, ..] = ["b", "a", "c"].map(|name| json!({"SecretId": create(&server, name, "old")}));
    let names = |request| paged(&server, "secretsmanager.ListSecrets", request, "SecretList", "Name");
    let deleted = manager(&server, "DeleteSecret", merged(old.clone(), json!({"RecoveryWindowInDays": 7})));
    let asked = manager(&server, "DescribeSecret", old.clone())["DeletedDate"].as_f64().unwrap();
    assert_eq!((deleted["DeletionDate"].as_f64().unwrap() - asked).round(), 7.0 * 86_400.0);
    server.refuses("secretsmanager.GetSecretValue", &old, "InvalidRequestException", "marked for deletion");
    server.refuses(
        "secretsmanager.CreateSecret",
        json!({"Name": "b"}),
        "InvalidRequestException",
        "scheduled",
    );
    assert_eq!(names(json!({})), json!(["a", "c"]));
    manager(&server, "RestoreSecret", old.clone());
    assert_eq!(names(json!({"SortBy": "name", "SortOrder": "desc"})), json!(["c", "b", "a"]));
    assert_eq!(names(json!({"Filters": [{"Key": "name", "Values": ["!b", "!c"]}]})), json!(["a"]));

    let force = merged(old.clone(), json!({"ForceDeleteWithoutRecovery": true}));
    manager(&server, "DeleteSecret", force.clone());
    create(&server, "b", "new");
    manager(&server, "DeleteSecret", force);
    server.refuses("secretsmanager.GetSecretValue", old, "ResourceNotFoundException", "secret:b-");
    let foreign = json!({"SecretId": format!("{ELSEWHERE}:b-AbC123")});
    server.refuses("secretsmanager.GetSecretValue", foreign, "ResourceNotFoundException", "former-arn b ");
}

#[test]
fn a_read_only_key_sees_names_but_no_values() {
    let server = TestServer::start(SERVICES);
    put(&server, "db", "x");
    create(&server, "db", "x");
    let made = server.call("Stowline_V1.CreateAccessKey", json!({"name": "viewer", "role": "read-only"}));
    let viewer = Api { key: serde_json::from_value(made).unwrap(), ..server.api.clone() };
    assert_eq!(ssm(&viewer, "DescribeParameters", json!({}))["Parameters"][0]["Name"], "db");
    assert_eq!(manager(&viewer, "ListSecrets", json!({}))["SecretList"][0]["Name"], "db");
    let request = json!({"Name": "db", "Names": ["db"], "Path": "/", "SecretId": "db"});
    let parameters = ["Parameter", "Parameters", "ParameterHistory", "ParametersByPath"];
    for target in parameters
        .map(|name| format!("AmazonSSM.Get{name}"))
        .iter()
        .map(|name| &**name)
        .chain(["secretsmanager.GetSecretValue"])
    {
        server.call(target, request.clone());
        viewer.refuses(target, &request, "AccessDeniedException", "");
    }
}

#[test]
fn requests_that_race_with_one_token_agree_on_one_value() {
    let server = TestServer::start(SERVICES);
    let api: &Api = &server;
    create(api, "db", "first");
    for round in 0..20 {
        let token = format!("{round:032}");
        let put_value = |value: &str| {
            let request = json!({"SecretId": "db", "ClientRequestToken": token, "SecretString": value});
            api.send("secretsmanager.PutSecretValue", request.to_string().as_bytes()).unwrap().0
        };
        let values = ["a", "b", "a", "b"];
        let statuses = std::thread::scope(|scope| {
            values.map(|value| scope.spawn(move || put_value(value))).map(|thread| thread.join().unwrap())
        });
        let stored = manager(api, "GetSecretValue", json!({"SecretId": "db"}));
        assert_eq!(statuses, values.map(|value| if stored["SecretString"] == value { 200 } else { 400 }));
    }
}

#[test]
fn a_value_is_read_whole_or_not_found_while_its_parameter_is_deleted_and_made_again() {
    let server = TestServer::start(SERVICES);
    let api: &Api = &server;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..100 {
                let value = round.to_string();
                ssm(
                    api,
                    "PutParameter",
                    json!({"Name": "a", "Type": "String", "Value": value, "Description": value}),
                );
                ssm(api, "DeleteParameter", json!({"Name": "a"}));
            }
        });
        while !writer.is_finished() {
            let (status, reply) = api.send("AmazonSSM.GetParameterHistory", br#"{"Name": "a"}"#).unwrap();
            let version = &reply["Parameters"][0];
            let is_whole =
                status == 200 && version["Value"].is_string() && version["Value"] == version["Description"];
            assert!(is_whole || reply["__type"] == "ParameterNotFound", "{reply}");
        }
    });
}
