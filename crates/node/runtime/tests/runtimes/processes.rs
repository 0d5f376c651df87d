//! What only a host process has, and the toolbox as a plain program.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use stowline_model::spec::{HOST_IMAGE, TOOLBOX_IMAGE};
use stowline_runtime::{Error, State};
use stowline_testkit::{free_port, http_get, wait_for};

use crate::node::{Node, TOOLBOX, port, script, single, texts};

/// This script prints the pids of a shell, its child, and an orphan that has left the process group.
const TREE: &str = "sleep 1000 & echo $$ $! $(setsid sh -c 'echo $$; exec sleep 1000 >/dev/null' &)";

fn wait_until_gone(pids: &str) {
    assert_eq!(pids.split(' ').count(), 3, "{pids}");
    for pid in pids.split(' ') {
        wait_for("a process of the tree to end", || !std::path::Path::new("/proc").join(pid).exists());
    }
}

#[test]
fn the_environment_is_the_containers_and_little_else() {
    let node = Node::without_docker();
    let options = json!({"entry_point": ["env", "-u"], "environment": {"COLOUR": "blue", "DROPPED": "x"}});
    let printed = node.run(&single(HOST_IMAGE, &["DROPPED"], options));
    let names: Vec<_> = printed.iter().filter_map(|line| line.split('=').next()).collect();
    assert_eq!(names, ["AWS_DEFAULT_REGION", "AWS_EXECUTION_ENV", "AWS_REGION", "COLOUR", "HOME", "PATH"]);
    assert_eq!(node.run(&single(HOST_IMAGE, &["pwd"], json!({"working_directory": "/"}))), ["/"]);
}

#[test]
fn a_task_cannot_load_code_into_the_toolbox_or_reach_its_keeper() {
    let node = Node::without_docker();
    let preload = json!({"environment": {"LD_PRELOAD": "/absent.so"}});
    assert_eq!(node.run(&single(TOOLBOX_IMAGE, &["echo", "clean"], preload)), ["clean"]);
    let app = single(TOOLBOX_IMAGE, &["--keep"], json!({}));
    node.launch(&app);
    assert_eq!(node.wait(&app).code, Some(2));
}

#[test]
fn the_whole_tree_ends_with_its_first_process() {
    let node = Node::without_docker();
    wait_until_gone(&node.run(&script(HOST_IMAGE, TREE))[0]);
}

#[test]
fn a_signal_reaches_the_whole_tree() {
    let node = Node::without_docker();
    let inner = "trap \"echo asked; exit\" TERM; echo ready; while :; do sleep 0.05; done";
    let app = script(HOST_IMAGE, &format!("trap : TERM; setsid sh -c '{inner}' 2>/dev/null & wait; wait"));
    node.launch(&app);
    node.first_line(&app);
    node.signal(&app);
    assert_eq!(texts(&node.output(&app)), ["ready", "asked"]);

    let plain = single(HOST_IMAGE, &["sleep", "1000"], json!({}));
    node.launch(&plain);
    node.signal(&plain);
    assert_eq!(node.wait(&plain).code, Some(143));
}

#[test]
fn after_an_agent_restart_processes_are_over() {
    let mut node = Node::without_docker();
    let (cut_off, finished) = (script(HOST_IMAGE, &format!("{TREE}; wait")), script(HOST_IMAGE, "exit 5"));
    let started = node.launch(&cut_off);
    let pids = node.first_line(&cut_off);
    node.launch(&finished);
    let exit = node.wait(&finished);

    node.restart_agent();
    wait_until_gone(&pids);
    assert_eq!(node.wait(&finished), exit);
    assert_eq!(node.start(&cut_off).unwrap().at, started.at);
    assert!(matches!(node.inspect(&cut_off), State::Exited { exit, .. } if exit.code.is_none()));
    assert_eq!(texts(&node.output(&cut_off)), [pids]);
}

/// Runs itself again as the agent, since only a real death shows what is left behind.
#[test]
fn an_agent_killed_outright_leaves_no_orphans() {
    const DATA_DIR: &str = "STOWLINE_TEST_DOOMED_AGENT";
    if let Some(directory) = std::env::var_os(DATA_DIR) {
        let node = Node::new(|config| config.data_dir = directory.into());
        std::fs::remove_dir(node.directory.path()).unwrap();
        let app = script(HOST_IMAGE, &format!("{TREE}; wait"));
        node.launch(&app);
        eprintln!("{}", node.first_line(&app));
        node.wait(&app);
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let mut agent = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "processes::an_agent_killed_outright_leaves_no_orphans", "--nocapture"])
        .env(DATA_DIR, directory.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let pids = BufReader::new(agent.stderr.take().unwrap()).lines().next();
    agent.kill().unwrap();
    agent.wait().unwrap();
    wait_until_gone(&pids.unwrap().unwrap());
}

#[test]
fn a_host_program_is_reported_on_its_own_port_unless_another_is_asked_for() {
    let (node, own, moved) = (Node::without_docker(), free_port(), free_port());
    let ports = json!({"ports": [port(own, own, None), port(own, own, Some(moved))]});
    let app = single(HOST_IMAGE, &[TOOLBOX, "toolbox", "serve", &own.to_string()], ports);
    let hosts: Vec<_> = node.launch(&app).bindings.iter().map(|binding| binding.host.first).collect();
    assert_eq!(hosts, [own, moved]);
    node.first_line(&app);
    assert!(http_get(own).is_some() && http_get(moved).is_some());
}

#[test]
fn a_host_process_refuses_what_it_cannot_honour() {
    let node = Node::without_docker();
    let app = single(HOST_IMAGE, &["true"], json!({"docker": {"user": "nobody"}}));
    assert_eq!(node.create(&app), Err(Error::Unsupported("a host process cannot honour user".to_owned())));
    let error = node.create(&single(HOST_IMAGE, &[], json!({}))).unwrap_err();
    assert_eq!(error.to_string(), "a host process needs a command");
}

#[test]
fn the_toolbox_exits_as_told() {
    let run = |words: &[&str]| Command::new(TOOLBOX).arg("toolbox").args(words).output().unwrap();
    assert_eq!(run(&["sleep", "0.001", "9"]).status.code(), Some(9));
    let bad = run(&["sleep", "soon\nor never"]);
    assert_eq!((bad.status.code(), bad.stderr.lines().count()), (Some(2), 1));

    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut pause = Command::new(TOOLBOX).arg("toolbox").spawn().unwrap();
        let threads = format!("/proc/{}/task", pause.id());
        wait_for("its signal thread", || std::fs::read_dir(&threads).unwrap().count() == 2);
        kill(Pid::from_raw(pause.id().cast_signed()), signal).unwrap();
        assert_eq!(pause.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn pause_reaps_the_children_it_inherits() {
    let node = Node::without_docker();
    let app = script(HOST_IMAGE, &format!("sleep 1000 & echo $!; exec '{TOOLBOX}' toolbox pause"));
    node.launch(&app);
    let child = node.first_line(&app);
    kill(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).unwrap();
    wait_for("the child to be reaped", || !std::path::Path::new("/proc").join(&child).exists());
    assert!(matches!(node.inspect(&app), State::Running { .. }));
}
