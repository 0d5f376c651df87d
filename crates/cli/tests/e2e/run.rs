//! `stowline run`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, docker_available, engine};

use crate::harness::{Cluster, Finished, Home, after, example, merged, pluck, shell, toolbox};

fn definition(home: &Home, containers: &[Value]) -> String {
    home.file("task.json", json!({"family": "job", "containerDefinitions": containers}))
}

#[track_caller]
pub(crate) fn assert_in_order(output: &str, phrases: &[&str]) {
    let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut rest = output.as_str();
    for phrase in phrases {
        rest = rest
            .split_once(phrase)
            .unwrap_or_else(|| panic!("{phrase:?} is missing or early in: {output}"))
            .1;
    }
}

fn container_ids(output: &str) -> Vec<&str> {
    output.split("started as container ").skip(1).map(|rest| &rest[..12]).collect()
}

fn scratch_directories(home: &Home) -> usize {
    let entries = std::fs::read_dir(home.path("")).unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("stowline-run-")).count()
}

fn assert_first_example(output: &str, started: &str) {
    let started = |name| format!("{name} started as {started}");
    let steps = [
        &started("init"),
        "init exited with code 0",
        &started("sidecar"),
        "sidecar is healthy",
        &started("app"),
    ];
    assert_in_order(
        output,
        &[&steps[..], &["app exited with code 0", "sidecar is asked to stop", "task is STOPPED"]].concat(),
    );
    assert_in_order(output, &[&started("init"), "init | the database is migrated"]);
    assert_in_order(output, &[&started("app"), "app | hello from the app"]);
}

#[test]
fn the_first_example_runs_in_order_as_containers_and_leaves_nothing() {
    if !docker_available() {
        return;
    }
    let home = Home::new();
    let output = home.ok(&["run", &example("ordered-start.json")]);
    assert_first_example(&output, "container");
    assert!(container_ids(&output).iter().all(|id| engine::inspect(id).is_none()));
    assert_eq!(scratch_directories(&home), 0);
}

#[test]
fn without_docker_the_first_example_runs_as_host_processes_and_runs_can_overlap() {
    let home = Home::without_docker();
    for run in [(); 3].map(|()| home.spawn(&["run", &example("ordered-start.json")])) {
        let Finished { code, out, err } = run.finish();
        assert_eq!(code, Some(0), "{out}{err}");
        assert_first_example(&out, "a host process");
    }
}

#[test]
fn it_uses_a_server_that_is_running() {
    let cluster = Cluster::start(Home::without_docker(), &["up"]);
    let output = cluster.home.ok(&["run", &example("ordered-start.json")]);
    assert_first_example(&output, "a host process");
    assert_eq!(
        cluster.call("ListTasks", json!({"desiredStatus": "STOPPED"}))["taskArns"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn it_exits_with_the_essential_code_or_125() {
    let home = Home::without_docker();
    let exit = |name, code, more| toolbox(name, &["sleep", "0", code], more);
    let optional = json!({"essential": false});
    for (containers, code, words) in [
        (vec![exit("app", "7", json!({}))], 7, "exited with code 7"),
        (
            vec![toolbox("proxy", &["pause"], json!({})), exit("app", "9", after("proxy", "START"))],
            9,
            "code 9",
        ),
        (vec![exit("init", "3", optional.clone()), exit("app", "0", after("init", "COMPLETE"))], 0, "code 3"),
        (vec![exit("init", "3", optional), exit("app", "0", after("init", "SUCCESS"))], 125, "never started"),
        (vec![exit("app", "0", json!({"memory": 2_000_000_000}))], 125, "needs 2000000000 MiB"),
        (vec![exit("app", "0", after("app", "START"))], 125, "not a valid task definition"),
        (vec![exit("app", "0", json!({"image": "nginx"}))], 125, "start Docker, or set DOCKER_HOST"),
    ] {
        let finished = home.run(&["run", &definition(&home, &containers)]);
        let output = finished.out + &finished.err;
        assert!(finished.code == Some(code) && output.contains(words), "{:?} {output}", finished.code);
    }
    assert_eq!(scratch_directories(&home), 0);
}

#[test]
fn output_stays_text_and_quiet_gives_all_of_it_alone() {
    let home = Home::without_docker();
    let run = |script, flags: &[&str]| {
        let file = definition(&home, &[shell("app", "stowline://host", script, json!({}))]);
        home.run(&[&["run", &file, "--allow-host-processes"], flags].concat())
    };
    assert!(run(r"printf 'a\033[2Jb\n'", &[]).out.contains(r"| a\u{1b}[2Jb"));
    let quiet = run("seq 50000; echo aside >&2", &["--quiet"]);
    assert!(
        quiet.out == (1..=50000).map(|n| format!("{n}\n")).collect::<String>(),
        "{} bytes",
        quiet.out.len()
    );
    assert_eq!(quiet.err, "aside\n");
}

#[test]
fn an_interrupt_stops_the_task_in_reverse_order() {
    let home = Home::without_docker();
    let file = definition(
        &home,
        &[toolbox("db", &["serve", "1"], json!({})), toolbox("app", &["serve", "2"], after("db", "START"))],
    );
    let run = home.spawn(&["run", &file]);
    run.wait_to_print("listening on port 2");
    run.signal(Signal::SIGINT);
    assert_in_order(
        &run.finish().out,
        &["app exited", "db is asked to stop", "db exited", "STOPPED: Interrupted"],
    );
}

#[test]
fn the_containers_of_a_dead_run_are_removed_by_the_next_and_those_of_a_live_one_are_not() {
    let Some(image) = busybox_image() else { return };
    let home = Home::new();
    let file = definition(&home, &[shell("app", image, "sleep 600", json!({}))]);
    let [mut dead, live] = [(); 2].map(|()| home.spawn(&["run", &file]));
    [&dead, &live].iter().for_each(|run| run.wait_to_print("is RUNNING"));
    dead.kill();
    assert!(engine::inspect(container_ids(&dead.out())[0]).is_some());
    home.ok(&["run", &definition(&home, &[shell("app", image, "true", json!({}))])]);
    assert!(engine::inspect(container_ids(&dead.out())[0]).is_none());
    assert_eq!(engine::inspect(container_ids(&live.out())[0]).unwrap()["State"]["Running"], true);
}

#[test]
fn a_container_that_outgrows_its_memory_is_reported_as_such() {
    let Some(image) = busybox_image() else { return };
    let home = Home::new();
    let limits = merged(json!({"memory": 8}), json!({"linuxParameters": {"maxSwap": 0}}));
    let finished = home
        .run(&["run", &definition(&home, &[shell("app", image, "a=x; while :; do a=$a$a; done", limits)])]);
    assert!(finished.code == Some(137) && finished.out.contains("OutOfMemoryError"), "{}", finished.out);
}

#[test]
fn a_job_whose_output_cannot_be_written_does_not_pass_for_a_success() {
    let home = Home::without_docker();
    let file = definition(&home, &[toolbox("app", &["serve", "1"], json!({}))]);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_stowline"));
    command.env_clear().envs(home.variables.iter().cloned()).args(["run", "--quiet", &file]);
    let output = command.stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the output"));
}

/// Writes a definition whose containers print their variables in capitals, so that no value is in the output.
fn with_secrets(home: &Home, containers: &[(&str, Value)]) -> String {
    let script = r#"for name in DB USER_NAME KEY LEVEL MODE EMPTY; do
        if printenv $name >/dev/null; then echo "$name $(printenv $name | tr a-z A-Z)."; fi; done"#;
    let container = |(name, more): &(&str, Value)| shell(name, "stowline://host", script, more.clone());
    let containers: Vec<_> = containers.iter().map(container).collect();
    home.file(
        "task.json",
        json!({"family": "job", "executionRoleArn": "r", "containerDefinitions": containers}),
    )
}

const LOGIN: &str = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:shop/login-AbCdEf";

fn three_secrets() -> Value {
    json!({"secrets": [
        {"name": "DB", "valueFrom": "/shop/db"},
        {"name": "USER_NAME", "valueFrom": format!("{LOGIN}:username::")},
        {"name": "KEY", "valueFrom": "arn:aws:ssm:eu-west-1:123456789012:parameter/shop/key"},
    ]})
}

#[test]
fn a_secret_is_given_by_its_variable_or_its_source_and_each_missing_one_is_named() {
    let mut home = Home::without_docker();
    home.set(("DB", "one"));
    let file = with_secrets(&home, &[("app", three_secrets())]);
    let run = |flags: &[&str]| home.run(&[&["run", &file, "-q", "--allow-host-processes"], flags].concat());
    let key = format!("/shop/key={}", home.file("key.txt", "three"));
    for flags in [
        &["--secret=DB=one", "--secret=USER_NAME=two", "--secret=KEY=three"][..],
        &["--secret=/shop/db=one", &format!("--secret={LOGIN}:username::=two"), "--secret-file", &key],
        &["--secret=DB", r#"--secret=shop/login-AbCdEf={"username": "two"}"#, "--secret-file", &key],
        &["--env-file", &home.file("a.env", "DB\r\nUSER_NAME=two\r\nKEY=old\r\n"), "--secret=KEY=three"],
    ] {
        let Finished { out, err, .. } = run(flags);
        assert_eq!(out, "DB ONE.\nUSER_NAME TWO.\nKEY THREE.\n", "{flags:?} {err}");
    }
    let Finished { code, err, .. } = run(&["--secret=KEY=three"]);
    assert_eq!(code, Some(125));
    assert_in_order(&err, &["--secret DB=VALUE (from /shop/db)", "--secret USER_NAME=VALUE"]);
    assert!(!err.contains("--secret KEY"), "{err}");
    assert!(run(&["--secret=BD=one"]).err.contains("no secret called BD; it has DB, KEY, USER_NAME"));
}

#[test]
fn an_env_file_wins_over_the_definition_unless_it_stands_in_for_environment_files() {
    let home = Home::without_docker();
    let variables = home.file("a.env", "LEVEL=file\nMODE=a b\nEMPTY=\n");
    let level = json!({"environment": [{"name": "LEVEL", "value": "written"}]});
    let files = json!({"environmentFiles": [{"type": "s3", "value": "arn:aws:s3:::shop/a.env"}]});
    for (more, level) in [(level.clone(), "FILE"), (merged(level, files), "WRITTEN")] {
        let file = with_secrets(&home, &[("app", more)]);
        let Finished { out, err, .. } =
            home.run(&["run", &file, "-q", "--allow-host-processes", "--env-file", &variables]);
        assert_eq!(out, format!("LEVEL {level}.\nMODE A B.\nEMPTY .\n"), "{err}");
        assert!(!err.contains("stops the task"), "{err}");
    }
}

fn holds(directory: &std::path::Path, text: &str) -> bool {
    std::fs::read_dir(directory).unwrap().flatten().any(|entry| match std::fs::read(entry.path()) {
        Ok(bytes) => bytes.windows(text.len()).any(|window| window == text.as_bytes()),
        Err(_) => entry.path().is_dir() && holds(&entry.path(), text),
    })
}

#[test]
fn on_a_shared_server_a_given_secret_overwrites_nothing_and_leaves_nothing() {
    let cluster = Cluster::start(Home::without_docker(), &["up", "--allow-host-processes"]);
    for name in ["/shop/db", "/shop/key"] {
        cluster
            .call("AmazonSSM.PutParameter", json!({"Name": name, "Value": "stored", "Type": "SecureString"}));
    }
    let file = with_secrets(&cluster.home, &[("app", three_secrets())]);
    let output = cluster.home.ok(&["run", &file, "-q", "--secret=DB=only-for-now", "--secret=USER_NAME=me"]);
    assert_eq!(output, "DB ONLY-FOR-NOW.\nUSER_NAME ME.\nKEY STORED.\n");

    let everything = json!({"Path": "/", "Recursive": true, "WithDecryption": true});
    let parameters = &cluster.call("AmazonSSM.GetParametersByPath", everything)["Parameters"];
    assert_eq!(pluck(parameters, "Value"), json!(["stored", "stored"]));
    let registered = cluster.call("DescribeTaskDefinition", json!({"taskDefinition": "job:1"}));
    assert_eq!(registered["taskDefinition"]["status"], "INACTIVE");
    assert!(!registered.to_string().contains("only-for-now"));
    let home = cluster.home.path("");
    assert!(holds(home.as_ref(), "/stowline-run/") && !holds(home.as_ref(), "only-for-now"));
}

#[test]
fn the_fargate_example_runs_with_its_secret_alone_and_shows_its_port() {
    if !docker_available() {
        return;
    }
    let output = Home::new().ok(&["run", &example("fargate.json"), "--secret", "DB_PASSWORD=x"]);
    assert_in_order(&output, &["cache started as container", "port 6379/tcp at", "app exited with code 0"]);
}

#[test]
fn a_file_that_does_not_suit_this_machine_is_refused_with_a_way_out_that_works() {
    let home = Home::without_docker();
    let other = if cfg!(target_arch = "aarch64") { "X86_64" } else { "ARM64" };
    let ecr = "000000000000.dkr.ecr.us-east-1.amazonaws.com/app";
    let toolbox_image = "app=stowline://toolbox";
    for (task, container, help, way_out) in [
        (json!({"cpu": "192 vCPU"}), json!({}), "--cpu 196608", &["--cpu", "196608"][..]),
        (json!({"memory": "9000 GB"}), json!({}), "--memory 9216000", &["--memory", "9216000"]),
        (
            json!({"runtimePlatform": {"cpuArchitecture": other}}),
            json!({}),
            "--any-arch",
            &["--any-architecture"],
        ),
        (json!({}), json!({"image": ecr}), "--image app=IMAGE", &["--image", toolbox_image]),
        (
            json!({}),
            json!({"image": "${IMAGE}"}),
            "--var IMAGE=VALUE",
            &["--var", "IMAGE=stowline://toolbox"],
        ),
        (json!({"family": "${NAME}"}), json!({}), "--var NAME=VALUE", &["--var", "NAME=job"]),
    ] {
        let request =
            json!({"family": "job", "containerDefinitions": [toolbox("app", &["echo"], container)]});
        let file = home.file("task.json", merged(request, task));
        let Finished { code, err, .. } = home.run(&["run", &file]);
        assert!(code == Some(125) && err.contains(help), "{err}");
        home.ok(&[&["run", &file], way_out].concat());
    }
}
