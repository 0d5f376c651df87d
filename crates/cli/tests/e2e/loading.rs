//! The files that `check`, `run` and `explain` read, and what the server gives back of them.

use std::path::Path;

use serde_json::{Value, json};

use crate::compatibility::EVERYTHING;
use crate::harness::{Cluster, Finished, Home, assert_one_line, example, toolbox};

/// These are the flags that the collected definitions need, by file.
const FLAGS: &[(&str, &[&str])] = &[
    ("adot-daemon.json", &["--var=command=--config=/etc/a.yaml"]),
    ("adot-ec2-sidecar.json", &["--var=command=\"--config\", \"/etc/a.yaml\""]),
    (
        "appmesh-cfn-grpc.yaml",
        &[
            "--param=ProjectName=p",
            "--param=EnvoyImage=e",
            "--param=ColorClientImage=c",
            "--param=ColorServerImage=s",
        ],
    ),
    (
        "appmesh-jq-template.json",
        &[
            "--var=NAME=n",
            "--var=APP_IMAGE=i",
            "--var=COLOR=red",
            "--var=STAGE=s",
            "--var=ECS_SERVICE_LOG_GROUP=g",
            "--var=AWS_REGION=us-east-1",
            "--var=AWS_LOG_STREAM_PREFIX_APP=p",
            "--var=TASK_ROLE_ARN=t",
            "--var=EXECUTION_ROLE_ARN=e",
            r#"--var=ENVOY_CONTAINER_JSON={"name": "envoy", "image": "e", "healthCheck": {"command": ["true"]}}"#,
            r#"--var=XRAY_CONTAINER_JSON={"name": "xray", "image": "x"}"#,
        ],
    ),
    ("ecspresso-daemon.json", &["--var=AWS_ACCOUNT_ID=1"]),
    (
        "firelens-datadog.json",
        &["--var=Partition=aws", "--var=Region=r", "--var=Account=1", "--var=SecretId=s"],
    ),
    ("windows-cfn-aspnet.json", &["--param=ECSImageName=i"]),
    (
        "windows-terraform-iis.json.tpl",
        &[
            "--var=app_name=n",
            "--var=app_image=i",
            "--var=container_port=80",
            "--var=host_port=80",
            "--var=app_protocol=tcp",
            "--var=app_cpu=256",
            "--var=app_memory=512",
            "--var=log_group=g",
        ],
    ),
];

/// These collected files break a rule themselves. Each is paired with its error.
const EXCEPTIONS: &[(&str, &str)] = &[
    // This file is an excerpt, with an ellipsis in the place of a member, which JSON does not allow.
    ("patterns-healthcheck.json", "invalid JSON: unexpected token"),
];

#[track_caller]
fn assert_holds(got: &Value, sent: &Value, path: &str) {
    match (got, sent) {
        (Value::Object(_), Value::Object(members)) => {
            members
                .iter()
                .for_each(|(name, member)| assert_holds(&got[name], member, &format!("{path}.{name}")));
        }
        (Value::Array(got), Value::Array(items)) if got.len() == items.len() => {
            got.iter().zip(items).for_each(|(got, item)| assert_holds(got, item, path));
        }
        _ => assert_eq!(got, sent, "{path}"),
    }
}

/// Registers the request, and returns what is then described, with its tags.
fn described(cluster: &Cluster, request: &Value) -> Value {
    let arn = &cluster.call("RegisterTaskDefinition", request.clone())["taskDefinition"]["taskDefinitionArn"];
    let mut reply =
        cluster.call("DescribeTaskDefinition", json!({"taskDefinition": arn, "include": ["TAGS"]}));
    reply["taskDefinition"]["tags"] = reply["tags"].take();
    reply["taskDefinition"].take()
}

#[test]
fn every_member_of_the_model_is_loaded_registered_and_described() {
    let cluster = Cluster::server();
    let sent = serde_json::from_str(EVERYTHING).unwrap();
    assert_holds(&described(&cluster, &sent), &sent, "");
    // Some members keep it from running here, but ECS would take it.
    let printed = cluster.home.run(&["check", "--print", &cluster.home.file("all.json", EVERYTHING)]);
    assert_eq!(printed.code, Some(1));
    assert_holds(&serde_json::from_str(&printed.out).unwrap(), &sent, "");
}

/// The definitions come from public projects, and are not part of the repository. None is run.
#[test]
fn collected_definitions_load_and_are_described_as_they_were_sent() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/task-definitions");
    let Ok(files) = folder.read_dir() else { return eprintln!("skipped: no collected definitions") };
    let cluster = Cluster::server();
    for path in files.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("index.tsv")) {
        let flags = FLAGS.iter().find(|(name, _)| path.ends_with(name)).map_or(&[][..], |(_, flags)| flags);
        let Finished { code, out, err } =
            cluster.home.run(&[&["check", "--print", path.to_str().unwrap()], flags].concat());
        if let Some((_, cause)) = EXCEPTIONS.iter().find(|(name, _)| path.ends_with(name)) {
            assert!(code == Some(1) && err.contains(cause), "{err}");
            continue;
        }
        assert!(code == Some(0) && !out.is_empty() && !err.contains("warning: --"), "{err}");
        // A file that is a plain request can be compared with the answer itself.
        let written = serde_json::from_slice::<Value>(&std::fs::read(&path).unwrap()).ok();
        let written = written.filter(|written| {
            flags.is_empty() && written["family"].is_string() && written["status"].is_null()
        });
        for sent in serde_json::Deserializer::from_str(&out).into_iter().map(Result::unwrap) {
            let got = described(&cluster, &sent);
            assert_holds(&got, &sent, path.to_str().unwrap());
            if let Some(written) = &written {
                assert_eq!(missing_keys(&got, written), Vec::<String>::new(), "{}", path.display());
            }
        }
    }
}

fn missing_keys(got: &Value, written: &Value) -> Vec<String> {
    match written {
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, item)| missing_keys(&got[at], item)).collect()
        }
        Value::Object(members) => {
            let set = members
                .iter()
                .filter(|(_, member)| !member.is_null() && *member != "" && *member != "default");
            set.flat_map(|(name, member)| {
                got.get(name).map_or(vec![name.clone()], |got| missing_keys(got, member))
            })
            .collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn the_three_commands_take_the_same_flags() {
    let mut home = Home::without_docker();
    home.set(("WORD", "from the environment"));
    let resource = |words: Value| {
        let container = toolbox("app", &[], json!({"image": "other", "command": ["echo", words]}));
        json!({"Type": "AWS::ECS::TaskDefinition", "Properties": {"ContainerDefinitions": [container]}})
    };
    let resources =
        json!({"One": resource(json!("a")), "Two": resource(json!({"Fn::Sub": "${Who} {{WORD}}"}))});
    let file =
        home.file("stack.json", json!({"Parameters": {"Who": {"Type": "String"}}, "Resources": resources}));
    let flags = ["--param", "Who=me", "--var", "WORD", "--image", "app=stowline://toolbox"];
    let fleet = example("fleet.json");
    let with = |start: &[&str]| home.run(&[start, &flags].concat());

    assert_eq!(with(&["check", &file]).out, format!("{file}: One is valid\n{file}: Two is valid\n"));
    assert_eq!(with(&["run", &file, "--quiet", "--resource", "Two"]).out, "me from the environment\n");
    assert_eq!(with(&["explain", &file, "--fleet", &fleet, "--resource", "Two"]).code, Some(0));
    assert_one_line(with(&["run", &file]), 125, "choose with --resource: One, Two");
    assert_one_line(with(&["explain", "web:1"]), 1, "need a file");
    let misspelt = with(&["check", &file, "--param", "Woh=you", "--var", "X=1"]).err;
    assert!(misspelt.contains("--param Woh has no effect") && misspelt.contains("--var X has no effect"));
    assert_eq!(home.run(&["check", &file, "--var", "UNSET"]).code, Some(2));
}

#[test]
fn the_template_among_the_examples_runs() {
    let arguments = ["run", "--quiet", &example("stack.yaml"), "--param", "Greeting=hi"];
    assert_eq!(Home::without_docker().ok(&arguments), "hi from us-east-1\n");
}
