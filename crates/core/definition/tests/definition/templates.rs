//! Task definitions inside CloudFormation templates.

use serde_json::{Value, json};
use stowline_definition::file::{Checked, Inputs, Severity, check, load};

use crate::findings::{assert_file_refused, assert_finding};
use crate::{named, request_of, with};

pub(crate) const STACK: &str = include_str!("../samples/stack.yaml");

fn given(text: &str, parameters: &[(&str, &str)]) -> Checked {
    load("shop.yaml", text.as_bytes(), &Inputs { parameters: named(parameters), ..Inputs::default() })
}

/// Returns the sample with another value for `LINE`, which is on line 33.
fn line_is(value: &str) -> String {
    STACK.replace(r#"!Sub "${!HOME} ${Logs} ${AWS::Region}""#, value)
}

#[track_caller]
fn line_of(checked: &Checked) -> Value {
    request_of(checked)["containerDefinitions"][0]["environment"][1]["value"].take()
}

fn task(properties: Value, container: Value) -> Value {
    let container = with(json!({"Name": "app", "Image": "busybox", "Memory": 64}), container);
    let properties = with(json!({"ContainerDefinitions": [container]}), properties);
    json!({"Type": "AWS::ECS::TaskDefinition", "Properties": properties})
}

fn stack(resources: Value, inputs: &Inputs) -> Checked {
    load("stack.json", format!("{:#}", json!({"Resources": resources})).as_bytes(), inputs)
}

#[test]
fn parameters_take_their_defaults_unless_they_are_given() {
    let variables = |pairs: &[(&str, &str)]| -> Value {
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    };
    let checked = given(STACK, &[]);
    assert_eq!(checked.render(false), "");
    let test = request_of(&checked);
    let web = &test["containerDefinitions"][0];
    assert_eq!(
        [&test["family"], &test["memory"], &test["cpu"]],
        [&json!("Web"), &json!("256"), &Value::Null]
    );
    assert_eq!([&web["image"], &web["command"]], [&json!("shop/web:2"), &json!(["-a", "-b"])]);
    let role = ("ROLE", "arn:aws:iam::000000000000:role/shop-test");
    assert_eq!(
        web["environment"],
        variables(&[role, ("LINE", "${HOME} /ecs/shop us-east-1"), ("DEBUG", "true")])
    );

    let parameters =
        [("Stage", "live"), ("Port", "81"), ("AWS::Region", "eu-west-1"), ("AWS::AccountId", "1")];
    let live = request_of(&given(STACK, &parameters));
    let web = &live["containerDefinitions"][0];
    assert_eq!([&live["memory"], &live["cpu"]], ["2048", "1024"]);
    assert_eq!(web["portMappings"][0]["containerPort"], 81);
    let role = ("ROLE", "arn:aws:iam::1:role/shop-live");
    assert_eq!(web["environment"], variables(&[role, ("LINE", "${HOME} /ecs/shop eu-west-1")]));
}

#[test]
fn each_function_gives_its_value_in_short_or_long_form() {
    for (written, expected) in [
        ("{Ref: Stage}", "test"),
        ("{'Fn::GetAtt': [Role, Arn]}", "arn:aws:iam::000000000000:role/shop-test"),
        ("!Sub '${Logs.Arn}'", "arn:aws:logs:us-east-1:000000000000:log-group:/ecs/shop:*"),
        ("{'Fn::Join': [+, {Ref: Flags}]}", "-a+-b"),
        ("!Join [+, [a, !Ref 'AWS::NoValue', 1]]", "a+1"),
        ("!Select [1, !GetAZs '']", "us-east-1b"),
        ("!Select [0, [a, !Ref Unused]]", "a"),
        ("!FindInMap [Sizes, other, Memory, {DefaultValue: small}]", "small"),
        ("{'Fn::Base64': !Ref Stage}", "dGVzdA=="),
        ("{'Fn::Length': !Ref Flags}", "2"),
        ("{'Fn::ToJsonString': {a: [1, true, !Ref Stage]}}", r#"{"a":[1,true,"test"]}"#),
    ] {
        assert_eq!(line_of(&given(&line_is(written), &[])), expected, "{written}");
    }
}

#[test]
fn what_only_aws_knows_is_an_error_on_its_line_until_it_is_given() {
    for (written, name, cause) in [
        ("!Ref Unused", "Unused", "the parameter Unused has no default"),
        ("!GetAtt Role.RoleId", "Role.RoleId", "known only once its AWS::IAM::Role is deployed"),
        ("{'Fn::ImportValue': !Sub '${Stage}-db'}", "test-db", "exported by another stack"),
        ("'{{resolve:ssm:/shop/url}}'", "/shop/url", "read from AWS at deployment"),
        (
            "!Join ['', ['{{resolve:secretsmanager:db', ':SecretString:pw::}}']]",
            "db:SecretString:pw",
            "from AWS",
        ),
        ("!Ref Stag", "Stag", "did you mean 'Stage'?"),
    ] {
        assert_file_refused(given(&line_is(written), &[]), &[33], &[cause, &format!("--param {name}=VALUE")]);
        let checked = given(&line_is(written), &[(name, "a \"${b}\"")]);
        assert_eq!((line_of(&checked), checked.findings), (json!("a \"${b}\""), vec![]), "{written}");
        assert!(checked.used_parameters.contains(name));
    }
}

#[test]
fn faults_of_the_template_are_named_on_their_lines() {
    for (written, cause) in [
        ("!Join [a]", "Fn::Join takes [SEPARATOR, LIST]"),
        ("!Select [2, !Ref Flags]", "no item '2' among 2"),
        ("!If [Nope, a, b]", "no condition 'Nope'"),
        ("!FindInMap [Sizes, test, Cpu]", "Mappings has no Sizes.test.Cpu"),
        ("!Sub '${Stage'", "not closed"),
        ("!Sub '${Flags}'", "expected text, but found a list"),
        ("!Cidr [a, 1, 2]", "Fn::Cidr cannot be evaluated"),
    ] {
        assert_file_refused(given(&line_is(written), &[]), &[33], &[cause]);
    }
    assert_file_refused(given(STACK, &[("Port", "http")]), &[30], &["containerPort must be a whole number"]);
    assert_file_refused(given(&STACK.replace("Command", "Comand"), &[]), &[29], &["did you mean 'command'?"]);
    assert!(given(STACK, &[("Stage", "prod")]).render(false).contains("its AllowedValues are test, live"));
}

#[test]
fn what_a_task_can_do_without_gets_a_stand_in_and_a_warning_if_the_value_matters() {
    let import = |name: &str| json!({"Fn::ImportValue": name});
    let properties = json!({
        "TaskRoleArn": {"Fn::GetAtt": ["Role", "Arn"]}, "ExecutionRoleArn": import("net:Role"),
        "Tags": [{"Key": "team", "Value": import("Team")}],
    });
    let container = json!({
        "Secrets": [{"Name": "PW", "ValueFrom": {"Fn::Join": ["", [{"Ref": "Db"}, ":password::"]]}}],
        "LogConfiguration": {"LogDriver": "awslogs", "Options": {"awslogs-group": {"Ref": "Logs"}, "awslogs-region": "r"}},
    });
    let resources = json!({
        "Task": task(properties, container), "Role": {"Type": "AWS::IAM::Role"},
        "Logs": {"Type": "AWS::Logs::LogGroup"}, "Db": {"Type": "AWS::SecretsManager::Secret"},
    });
    let checked = stack(resources, &Inputs::default());
    assert_eq!(checked.render(false).matches("stands in").count(), 2, "{}", checked.render(false));
    let request = request_of(&checked);
    let app = &request["containerDefinitions"][0];
    assert_eq!(request["taskRoleArn"], "arn:aws:iam::000000000000:role/Role");
    assert_eq!(request["executionRoleArn"], "arn:aws:iam::000000000000:role/net-Role");
    assert_eq!(app["logConfiguration"]["options"]["awslogs-group"], "Logs");
    assert_eq!(
        app["secrets"][0]["valueFrom"],
        "arn:aws:secretsmanager:us-east-1:000000000000:secret:Db:password::"
    );
}

#[test]
fn an_image_from_the_command_line_needs_no_value_in_the_template() {
    let text = STACK.replace("{Tag: !Select", "{Tag: !Ref Unused, Old: !Select");
    assert_file_refused(given(&text, &[]), &[28], &["--param Unused=VALUE", "--image CONTAINER=IMAGE"]);
    let with_image = |container| {
        load(
            "shop.yaml",
            text.as_bytes(),
            &Inputs { images: named(&[(container, "mine")]), ..Inputs::default() },
        )
    };
    assert_eq!(request_of(&with_image("web"))["containerDefinitions"][0]["image"], "mine");
    assert!(with_image("wb").render(false).contains("the containers are web"));
}

#[test]
fn cloudformations_own_names_for_members_are_understood() {
    let properties = json!({
        "ProxyConfiguration": {"ContainerName": "app", "ProxyConfigurationProperties": [{"Name": "a", "Value": 1}]},
        "Volumes": [{"Name": "v", "EFSVolumeConfiguration": {"FilesystemId": "fs-1", "AuthorizationConfig": {"IAM": "ENABLED"}}}],
    });
    let request = request_of(&stack(json!({"Task": task(properties, json!({}))}), &Inputs::default()));
    assert_eq!(request["proxyConfiguration"]["properties"], json!([{"name": "a", "value": "1"}]));
    let efs =
        json!({"fileSystemId": "fs-1", "rootDirectory": "/", "authorizationConfig": {"iam": "ENABLED"}});
    assert_eq!(request["volumes"][0]["efsVolumeConfiguration"], efs);
}

#[test]
fn every_definition_that_would_be_deployed_is_validated_unless_one_is_chosen() {
    let resources = json!({
        "Web": task(json!({"Family": "front"}), json!({})), "Web2A1B": task(json!({}), json!({})),
        "Job9F": task(json!({}), json!({"Memory": "much"})),
        "Off": with(task(json!({}), json!({})), json!({"Condition": "Never"})),
    });
    let text = json!({"Conditions": {"Never": {"Fn::Equals": [1, 2]}}, "Resources": resources}).to_string();
    let chosen = |resource: Option<&str>| {
        load(
            "s.json",
            text.as_bytes(),
            &Inputs { resource: resource.map(str::to_owned), ..Inputs::default() },
        )
    };
    let ids = |checked: Checked| {
        Vec::from_iter(checked.definitions.into_iter().filter_map(|definition| definition.resource))
    };
    assert_finding(&chosen(None), Severity::Error, &[1], &["memory must be a whole number"]);
    assert_eq!(ids(chosen(None)), ["Web", "Web2A1B", "Job9F"]);
    for (name, id) in [("Web", "Web"), ("front", "Web"), ("Job", "Job9F"), ("Off", "Off")] {
        assert_eq!(ids(chosen(Some(name))), [id]);
    }
    assert_file_refused(chosen(Some("Api")), &[], &["--resource takes one of Web, Web2A1B, Job9F, Off"]);
}

#[test]
fn a_piece_of_a_template_and_saved_get_template_output_load_too() {
    let resource = task(json!({"Family": "f"}), json!({}));
    let whole = json!({"Resources": {"Task": resource}});
    let expected = request_of(&check("a", whole.to_string().as_bytes()));
    for form in [resource, whole["Resources"].clone(), json!({"TemplateBody": whole, "StagesAvailable": []})]
    {
        assert_eq!(request_of(&check("a", form.to_string().as_bytes())), expected);
    }
    assert_eq!(
        request_of(&given(&json!({"TemplateBody": STACK}).to_string(), &[])),
        request_of(&given(STACK, &[]))
    );
}

#[test]
fn circles_and_explosions_are_cut_short() {
    let circle =
        STACK.replace("shop-${Stage}", "${Role}").replace("!Ref Stage, live", "!If [IsLive, a, b], live");
    assert!(given(&circle, &[]).render(false).contains("references go in a circle"));
    let doubling =
        |first: &str, next: fn(usize) -> String| (1..30).fold(first.to_owned(), |text, n| text + &next(n));
    let conditions = doubling("Conditions:\n  C0: !Equals [a, a]\n", |n| {
        format!("  C{n}: !And [!Condition C{0}, !Condition C{0}]\n", n - 1)
    });
    let resources =
        doubling("Resources:\n  R0: {Type: AWS::S3::Bucket, Properties: {BucketName: x}}\n", |n| {
            format!(
                "  R{n}: {{Type: AWS::S3::Bucket, Properties: {{BucketName: !Sub '${{R{0}}}${{R{0}}}'}}}}\n",
                n - 1
            )
        });
    for text in [
        line_is("!If [C29, a, b]").replace("Conditions:\n", &conditions),
        line_is("!Ref R29").replace("Resources:\n", &resources),
        line_is(&format!("!Join [{0}, !Split [x, {0}]]", "x".repeat(9000))),
    ] {
        assert_file_refused(given(&text, &[]), &[], &["the template expands to more than 4 MiB"]);
    }
}
