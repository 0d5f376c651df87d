//! Files are judged by what would become of them, and a command says what it does not do.

use serde_json::{Value, json};

use crate::harness::{Cluster, Finished, Home, assert_one_line, merged, toolbox};

#[track_caller]
fn assert_exits(Finished { code, out, err }: Finished, expected: i32, words: &[&str]) {
    let printed = out + &err;
    assert!(code == Some(expected) && words.iter().all(|word| printed.contains(word)), "{code:?} {printed}");
}

fn definition(home: &Home, container: Value, task: Value) -> String {
    let containers = [toolbox("app", &["echo", "hello"], container)];
    home.file("web.json", merged(json!({"family": "web", "containerDefinitions": containers}), task))
}

fn described(cluster: &Cluster, name: &str) -> Value {
    cluster.call("DescribeTaskDefinition", json!({"taskDefinition": name}))["taskDefinition"].take()
}

#[test]
fn a_container_list_is_checked_alone_and_deployed_with_the_flags_of_its_task() {
    let cluster = Cluster::server();
    let mounts = ["data", "site", "files", "scratch"]
        .map(|name| json!({"sourceVolume": name, "containerPath": format!("/{name}")}));
    let secrets = [json!({"name": "KEY", "valueFrom": "/shop/key"})];
    let list = json!([{"name": "app", "image": "shop", "mountPoints": mounts, "secrets": secrets}]);
    let (home, file) = (&cluster.home, cluster.home.file("list.json", list));
    let flags = ["--task-memory", "--volume data", "--execution-role"];
    assert_exits(
        home.run(&["check", &file]),
        0,
        &[&flags[..], &["is valid; its task must supply memory"]].concat(),
    );
    assert_exits(home.run(&["deploy", &file, "--detach"]), 1, &flags);
    assert_exits(home.run(&["deploy", &file, "--volume=data=./here"]), 2, &["an absolute path"]);

    let task = "--family=shop --task-memory=512 --task-cpu=256 --network-mode=awsvpc --execution-role=role \
                --volume=data=shared --volume=site=/srv/site --volume=files=fs-1:/team --volume=scratch";
    home.ok(&Vec::from_iter(["deploy", &file, "--detach"].into_iter().chain(task.split(' '))));
    let shop = described(&cluster, "shop:1");
    let members = ["memory", "cpu", "networkMode", "executionRoleArn"].map(|member| &shop[member]);
    assert_eq!(members, ["512", "256", "awsvpc", "role"]);
    let volumes = json!([
        {"name": "data", "dockerVolumeConfiguration": {"scope": "shared", "autoprovision": true}},
        {"name": "site", "host": {"sourcePath": "/srv/site"}},
        {"name": "files", "efsVolumeConfiguration": {"fileSystemId": "fs-1", "rootDirectory": "/team"}},
        {"name": "scratch"},
    ]);
    assert_eq!(shop["volumes"], volumes);
}

#[test]
fn a_terraform_template_runs_once_it_has_its_values_and_its_image() {
    let home = Home::without_docker();
    let list = r#"[{"name": "app", "cpu": ${ cpu }, "command": ["echo", "${ word }"],
                    "secrets": [{"name": "KEY", "valueFrom": "/shop/key"}]}]"#;
    let file = home.file("app.json.tftpl", list);
    let run = ["run", &file, "-q", "--task-memory=64", "--secret=KEY=k", "--var=word=hello"];
    assert_exits(home.run(&run), 125, &["--var cpu=VALUE"]);
    assert_exits(home.run(&[&run[..], &["--var=cpu=1"]].concat()), 125, &["--image app=IMAGE"]);
    assert_eq!(home.ok(&[&run[..], &["--var=cpu=1", "--image=app=stowline://toolbox"]].concat()), "hello\n");
}

#[test]
fn a_file_that_cannot_start_is_refused_by_the_commands_and_still_registers() {
    let cluster = Cluster::server();
    let home = &cluster.home;
    let variables = json!({"environmentFiles": [{"type": "s3", "value": "arn:aws:s3:::shop/a.env"}]});
    let file = definition(home, variables, json!({}));
    let checked = home.run(&["check", &file]);
    assert_eq!(checked.out, "");
    assert_exits(checked, 1, &["error: environmentFiles stops the task"]);
    assert_exits(home.run(&["deploy", &file, "--detach"]), 1, &["cannot run here"]);
    assert_exits(home.run(&["run", &file]), 125, &["cannot run here"]);
    assert_eq!(cluster.call("ListTaskDefinitions", json!({}))["taskDefinitionArns"], json!([]));
    cluster.call(
        "RegisterTaskDefinition",
        serde_json::from_str(&home.run(&["check", "--print", &file]).out).unwrap(),
    );

    let file = definition(home, json!({}), json!({}));
    assert_one_line(home.run(&["run", &file, "--memory=512"]), 125, "the Node flags cannot be honoured");
}

#[test]
fn what_the_engine_would_refuse_fails_the_check() {
    let home = Home::without_docker();
    let sysctl = |name: &str| json!({"systemControls": [{"namespace": name, "value": "1"}]});
    let adds = |name: &str| json!({"linuxParameters": {"capabilities": {"add": [name]}}});
    let files = |options| json!({"logConfiguration": {"logDriver": "json-file", "options": options}});
    for (good, bad, words) in [
        (sysctl("net.core.somaxconn"), sysctl("vm.max_map_count"), "belongs to the whole machine"),
        (adds("cap_sys_tty_config"), adds("NET_ADMN"), "no such capability"),
        (files(json!({"tag": "a"})), files(json!({"awslogs-group": "a"})), "no such option"),
        (files(json!({"max-size": "1g"})), files(json!({"max-size": "lots"})), "not a size"),
        (
            files(json!({"compress": "true"})),
            files(json!({"compress": "true", "max-file": "1"})),
            "only rotated",
        ),
    ] {
        home.ok(&["check", &definition(&home, good, json!({}))]);
        assert_exits(home.run(&["check", &definition(&home, bad, json!({}))]), 1, &[words]);
    }
}

#[test]
fn a_file_as_the_console_saves_it_gets_no_warning() {
    let home = Home::without_docker();
    let container = json!({
        "portMappings": [{"name": "app-80-tcp", "containerPort": 80, "appProtocol": "http"}],
        "secrets": [{"name": "KEY", "valueFrom": "/shop/key"}],
    });
    let file =
        definition(&home, container, json!({"executionRoleArn": "r", "ephemeralStorage": {"sizeInGiB": 21}}));
    let Finished { code, err, .. } = home.run(&["check", &file]);
    assert_eq!((code, err.as_str()), (Some(0), ""));
}

#[test]
fn deploying_a_template_names_what_is_left_out() {
    let cluster = Cluster::server();
    let template = "
Conditions: {Never: !Equals [a, b]}
Resources:
  Task:
    Type: AWS::ECS::TaskDefinition
    Properties: {ContainerDefinitions: [{Name: app, Image: shop, Memory: 8}]}
  Service:
    Type: AWS::ECS::Service
    Properties: {TaskDefinition: !Ref Task, ServiceName: shop, DesiredCount: 3, LoadBalancers: []}
  Balancer: {Type: AWS::ElasticLoadBalancingV2::LoadBalancer}
  Unused: {Type: AWS::SQS::Queue, Condition: Never}
";
    let (home, file) = (&cluster.home, cluster.home.file("stack.yaml", template));
    let words = [
        "AWS::ECS::Service: Service",
        "AWS::ElasticLoadBalancingV2::LoadBalancer: Balancer",
        "not applied: ServiceName, DesiredCount, LoadBalancers",
        "give --service shop --count 3",
    ];
    assert_exits(home.run(&["deploy", &file, "--detach"]), 0, &words);
    let followed = home.run(&["deploy", &file, "--dry-run", "--json", "--service=shop", "--count=3"]);
    assert!(!followed.err.contains("give --"), "{}", followed.err);
    let left_out =
        json!({"AWS::ECS::Service": ["Service"], "AWS::ElasticLoadBalancingV2::LoadBalancer": ["Balancer"]});
    assert_eq!(serde_json::from_str::<Value>(&followed.out).unwrap()["leftOut"]["resources"], left_out);
}

#[test]
fn an_efs_volume_is_described_with_its_default_root_directory() {
    let cluster = Cluster::server();
    let volumes = json!({"volumes": [{"name": "data", "efsVolumeConfiguration": {"fileSystemId": "fs-1"}}]});
    let name = cluster.register(&[toolbox("app", &["pause"], json!({}))], volumes);
    assert_eq!(described(&cluster, &name)["volumes"][0]["efsVolumeConfiguration"]["rootDirectory"], "/");
}

#[test]
fn user_data_that_would_hang_or_not_join_is_reported_by_line() {
    let home = Home::without_docker();
    let drivers =
        r#"[Environment]::SetEnvironmentVariable("ECS_AVAILABLE_LOGGING_DRIVERS", "syslog", "Machine")"#;
    for (text, line, words) in [
        ("#!/bin/bash\nsleep 15\nsudo systemctl start ecs\n", 3, "--no-block"),
        ("#cloud-boothook\nruncmd:\n  - echo hello\n", 2, "is YAML"),
        (
            "#!/bin/bash\necho ECS_INSTANCE_ATTRIBUTES={\"rack\":\"r4\"} >> /etc/ecs/ecs.config\n",
            2,
            "{rack:r4}",
        ),
        (&format!("<powershell>\n{drivers}\n</powershell>"), 2, "a JSON list"),
    ] {
        let checked = home.run(&["bootstrap", "check", &home.file("data", text)]);
        assert_exits(checked, 1, &[&format!("data:{line}: error: "), words]);
    }
}

#[test]
fn an_embedded_setting_gets_the_words_that_the_agent_has_for_it() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let home = &cluster.home;
    let check = |line: &str| {
        let script = format!("#!/bin/sh\ncat >> /etc/ecs/ecs.config <<'EOF'\n{line}\nEOF\n");
        home.run(&["bootstrap", "check", &home.file("data", script)])
    };
    for line in ["ECS_RESERVED_MEMORY=1G", "ECS_CLUSTER=$(hostname)", "ECS_CLUSTER lab"] {
        let refused =
            home.agent(&cluster.url(), "node", &["--ecs-config", &home.file("ecs.config", line)]).finish();
        let (_, cause) = refused.err.trim_end().split_once("line 1: ").unwrap();
        assert_exits(check(line), 1, &["data:3: error: ", cause]);
    }
    assert_exits(check("ECS_CLUSTR=lab"), 0, &["data:3: warning: ", "ECS_CLUSTR has no effect"]);
    assert_eq!(check(r#"ECS_AVAILABLE_LOGGING_DRIVERS=["syslog"]"#).err, "");
}

#[test]
fn every_command_refuses_an_encoding_that_it_would_have_to_guess() {
    let home = Home::without_docker();
    let (good, group) = (definition(&home, json!({}), json!({})), home.ok(&["example", "groups/local"]));
    for (command, text) in [
        (&["check"][..], std::fs::read_to_string(&good).unwrap().as_str()),
        (&["run", &good, "--env-file"], "A=1\n"),
        (&["run", &good, "--ecs-config"], "ECS_RESERVED_MEMORY=1\n"),
        (&["explain", &good, "--fleet"], r#"[{"cpu": 1024, "memory": 1024}]"#),
        (&["agent", "--config"], "cluster = 'lab'\n"),
        (&["group", "check"], &group),
        (&["bootstrap", "check"], "<powershell>Get-Date</powershell>\n"),
    ] {
        let path = home.path("unmarked");
        std::fs::write(&path, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
        let Finished { code, err, .. } = home.run(&[command, &[&path]].concat());
        assert!(code != Some(0) && err.contains("UTF-16 without a byte-order mark"), "{command:?}: {err}");
    }
}
