//! `stowline run`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stowline_testkit::{busybox_image, docker_available, engine};

use crate::harness::{Cluster, Finished, Home, after, example, merged, shell, toolbox};

fn definition(home: &Home, containers: &[Value]) -> String {
    home.file("task.json", json!({"family": "job", "containerDefinitions": containers}))
}

#[track_caller]
fn assert_in_order(output: &str, phrases: &[&str]) {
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
