//! Which secret a name or an ARN leads to, and what the APIs call it.

use serde_json::{Value, json};
use stowline_apitest::secrets::{ELSEWHERE, create, manager, put, ssm};

use crate::formats_secrets;
use crate::harness::{Api, Cluster, Home, assert_one_line, pluck, shell, text};
use crate::secrets::{launch, with_secrets};

const GET: &str = "secretsmanager.GetSecretValue";

fn with_host_processes() -> Cluster {
    Cluster::start(Home::without_docker(), &["up", "--allow-host-processes"])
}

/// Returns a container that exits with the value of its secret.
fn exiting_with(from: &str) -> Value {
    shell("app", "stowline://host", "exit $CODE", with_secrets(&[("CODE", from)]))
}

/// Returns the value that a task gets, or why it gets none.
fn delivered(api: &Api, from: &str) -> Result<i64, String> {
    let task = api.task_is(&launch(api, &[exiting_with(from)]), "STOPPED");
    task["containers"][0]["exitCode"].as_i64().ok_or_else(|| text(&task["stoppedReason"]).to_owned())
}

#[test]
fn a_suffix_is_never_guessed_and_the_command_in_the_error_records_it() {
    let cluster = with_host_processes();
    create(&cluster, "db", 7);
    let arn = format!("{ELSEWHERE}:db-testEU");
    let by_arn = json!({"SecretId": arn});
    let command = format!("stowline secret former-arn db {arn}");
    let forms = [arn.clone(), format!("{arn}::AWSCURRENT:"), format!("/aws/reference/secretsmanager/{arn}")];
    for from in &forms[..2] {
        let reason = delivered(&cluster, from).unwrap_err();
        assert!(
            reason.contains("db-testEU does not exist") && reason.contains(&format!("`{command}`")),
            "{reason}"
        );
    }
    assert!(delivered(&cluster, "/aws/reference/secretsmanager/db-testEU").is_err());
    cluster.refuses(GET, &by_arn, "ResourceNotFoundException", &command);
    let as_parameter = json!({"Name": forms[2], "WithDecryption": true});
    cluster.refuses("AmazonSSM.GetParameter", &as_parameter, "ParameterNotFound", &command);

    let words: Vec<_> = command.split(' ').skip(1).collect();
    assert_eq!(cluster.home.ok(&words).trim(), arn);
    assert_eq!([delivered(&cluster, &forms[0]), delivered(&cluster, &forms[1])], [Ok(7), Ok(7)]);
    assert_eq!(cluster.call(GET, by_arn.clone())["SecretString"], "7");
    assert_eq!(ssm(&cluster, "GetParameter", as_parameter)["Parameter"]["Value"], "7");
    cluster.refuses("secretsmanager.DeleteSecret", &by_arn, "ResourceNotFoundException", "db-testEU");
    assert!(delivered(&cluster, &format!("{ELSEWHERE}:db-testUS")).is_err());
    let stranger = format!("{ELSEWHERE}:other-AbCdEf");
    assert_one_line(cluster.home.run(&["secret", "former-arn", "db", &stranger]), 1, "secret:db-");

    cluster.home.ok(&[&words[..], &["--remove"]].concat());
    create(&cluster, "db-testEU", 8);
    assert_eq!(delivered(&cluster, &arn), Ok(8));
    assert_one_line(cluster.home.run(&words), 1, "names the secret db-testEU");
}

#[test]
fn a_registry_login_is_taken_neither_from_a_similar_secret_nor_from_the_namesake_of_a_deleted_one() {
    let cluster = with_host_processes();
    let login = json!({"username": "me", "password": "hunter2"});
    create(&cluster, "hub", &login);
    create(&cluster, "gone", &login);
    manager(&cluster, "DeleteSecret", json!({"SecretId": "gone"}));
    create(&cluster, "marked", format!("\u{feff}{login}"));
    for name in ["gone", "plain"] {
        put(&cluster, name, &login.to_string());
    }
    for (name, words) in [
        ("hub-testEU", "hub-testEU does not exist"),
        ("gone", "marked for deletion"),
        ("marked", "byte-order mark"),
        ("hub", "Essential container in task exited"),
        ("plain", "Essential container in task exited"),
    ] {
        let more = json!({"repositoryCredentials": {"credentialsParameter": name}});
        let task =
            cluster.task_is(&launch(&cluster, &[shell("app", "stowline://host", "true", more)]), "STOPPED");
        assert!(text(&task["stoppedReason"]).contains(words), "{task:#}");
    }
}

#[test]
fn an_upgrade_records_the_arns_that_were_guessed_and_does_so_once() {
    let mut cluster = Cluster::start(formats_secrets::data_directory(), &["up", "--allow-host-processes"]);
    let arn = |suffix: &str| format!("{ELSEWHERE}:db-{suffix}");
    let recorded = ["AbCdE1", "AbCdE2", "AbCdE3", "AbCdE4"].map(|suffix| arn(suffix) + "\n").concat();
    assert_eq!(cluster.home.ok(&["secret", "former-arn", "db"]), recorded);
    cluster.server.wait_to_print(&format!("{} --remove", arn("AbCdE1")));
    assert_eq!(delivered(&cluster, &arn("AbCdE1")), Ok(7));
    assert!(delivered(&cluster, &arn("testEU")).is_err());
    cluster.restart();
    assert_eq!(cluster.home.ok(&["secret", "former-arn", "db"]), recorded);
}

#[test]
fn run_gives_a_value_to_no_secret_whose_name_only_begins_so() {
    let home = Home::without_docker();
    let container = exiting_with(&format!("{ELSEWHERE}:db-testEU"));
    let file = home.file(
        "task.json",
        json!({"family": "job", "executionRoleArn": "r", "containerDefinitions": [container]}),
    );
    let run = |flags: &[&str]| home.run(&[&["run", &file, "-q", "--allow-host-processes"], flags].concat());
    for flags in [["--secret", "db=7"], ["--env-file", &home.file("a.env", "db=7\n")]] {
        let refused = run(&flags);
        assert!(refused.code == Some(125) && refused.err.contains("CODE"), "{}", refused.err);
    }
    assert_eq!(run(&["--secret", "db-testEU=7"]).code, Some(7));
}

#[test]
fn parameter_store_gives_a_secret_by_reference() {
    let cluster = with_host_processes();
    let arn = create(&cluster, "shop/db", 7);
    manager(&cluster, "PutSecretValue", json!({"SecretId": arn, "SecretString": "8"}));
    let name = "/aws/reference/secretsmanager/shop/db";
    let get = |name: &str| {
        ssm(&cluster, "GetParameter", json!({"Name": name, "WithDecryption": true}))["Parameter"].take()
    };
    let found = get(name);
    assert_eq!(
        ["Name", "Value", "Type", "ARN"].map(|member| text(&found[member])),
        [name, "8", "SecureString", &arn]
    );
    let previous = get(&format!("{name}:AWSPREVIOUS"));
    assert_eq!([&previous["Value"], &previous["Selector"]], ["7", ":AWSPREVIOUS"]);
    let source: Value = serde_json::from_str(text(&previous["SourceResult"])).unwrap();
    assert_eq!(get(&format!("{name}:{}", text(&source["versionId"])))["Value"], "7");
    assert_eq!(delivered(&cluster, &format!("{name}:AWSPREVIOUS")), Ok(7));

    let absent = format!("{name}x");
    let many = ssm(&cluster, "GetParameters", json!({"Names": [name, absent], "WithDecryption": true}));
    assert_eq!(
        (pluck(&many["Parameters"], "Value"), &many["InvalidParameters"]),
        (json!(["8"]), &json!([absent]))
    );
    cluster.refuses("AmazonSSM.GetParameter", json!({"Name": name}), "ValidationException", "WithDecryption");
}

#[test]
fn a_description_is_found_by_the_start_of_any_word() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    manager(
        &cluster,
        "CreateSecret",
        json!({"Name": "db", "Description": "prod Database password (read-only)"}),
    );
    for (wanted, count) in
        [("database", 1), ("PASS", 1), ("only", 1), ("prod data", 1), ("base", 0), ("!data", 0)]
    {
        let found = manager(
            &cluster,
            "ListSecrets",
            json!({"Filters": [{"Key": "description", "Values": [wanted]}]}),
        );
        assert_eq!(found["SecretList"].as_array().unwrap().len(), count, "{wanted}");
    }
}

#[test]
fn replies_and_errors_are_those_of_the_service_that_was_asked() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    put(&cluster, "foo", "x");
    for (asked, name) in
        [("/foo", "/foo"), ("foo", "foo"), ("/foo:1", "/foo"), ("arn:aws:ssm:r:1:parameter/foo", "foo")]
    {
        assert_eq!(ssm(&cluster, "GetParameter", json!({"Name": asked}))["Parameter"]["Name"], name);
        assert_eq!(ssm(&cluster, "GetParameters", json!({"Names": [asked]}))["Parameters"][0]["Name"], name);
    }

    let force = |id: &str| {
        manager(&cluster, "DeleteSecret", json!({"SecretId": id, "ForceDeleteWithoutRecovery": true}))
    };
    let deleted = force("absent");
    let arn = text(&deleted["ARN"]);
    assert!(arn.starts_with("arn:aws:secretsmanager:us-east-1:000000000000:secret:absent-"), "{deleted}");
    assert_eq!([&deleted["Name"], &force(arn)["ARN"]], ["absent", arn]);

    for (target, request) in [
        ("AmazonSSM.PutParameter", json!({"Name": "a", "Value": "x", "Type": "str"})),
        ("AmazonSSM.PutParameter", json!({"Name": "a", "Value": "x", "Type": "String", "Tier": "gold"})),
        ("AmazonSSM.ListTagsForResource", json!({"ResourceType": "thing", "ResourceId": "foo"})),
        ("secretsmanager.ListSecrets", json!({"Filters": [{"Key": "colour", "Values": ["red"]}]})),
    ] {
        cluster.refuses(target, request, "ValidationException", "invalid value");
    }
}
