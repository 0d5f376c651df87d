//! `stowline exec`, in a Docker container and beside a host process.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};
use serde_json::json;
use stowline_testkit::{busybox_image, wait_for, wait_for_some};
use tokio_tungstenite::tungstenite::connect;

use crate::harness::{Cluster, Home, assert_one_line, shell, text};

const HOST: &str = "stowline://host";

struct Task {
    cluster: Cluster,
    definition: String,
    arn: String,
}

impl Task {
    fn start(image: &str) -> Self {
        let home = if image == HOST { Home::without_docker() } else { Home::new() };
        let cluster = Cluster::start(home, &["up", "--allow-host-processes"]);
        let more = json!({"environment": [{"name": "WHO", "value": "app"}], "stopTimeout": 2});
        let definition = cluster.register(&[shell("app", image, "sleep 999", more)], json!({}));
        let reply =
            cluster.call("RunTask", json!({"taskDefinition": definition, "enableExecuteCommand": true}));
        let arn = text(&reply["tasks"][0]["taskArn"]).to_owned();
        cluster.task_is(&arn, "RUNNING");
        Self { cluster, definition, arn }
    }

    fn on_each_runtime() -> impl Iterator<Item = Self> {
        [Some(HOST), busybox_image()].into_iter().flatten().map(Self::start)
    }

    fn spawn(&self, script: &str, stream: impl Fn() -> Stdio) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowline"));
        command.env_clear().envs(self.cluster.home.variables.iter().cloned()).env("TERM", "vt100");
        command.args(["exec", &self.arn, "--", "sh", "-c", script]);
        command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap()
    }
}

#[test]
fn pipes_carry_any_bytes_the_end_of_input_and_the_exit_code() {
    for task in Task::on_each_runtime() {
        let sent: Vec<u8> = (0..2_000_000_u32).map(|number| (number % 251) as u8).collect();
        let mut client = task.spawn("cat; echo $WHO >&2; exit 7", Stdio::piped);
        let (mut input, bytes) = (client.stdin.take().unwrap(), sent.clone());
        std::thread::spawn(move || input.write_all(&bytes));
        let done = client.wait_with_output().unwrap();
        assert_eq!((done.status.code(), String::from_utf8_lossy(&done.stderr).as_ref()), (Some(7), "app\n"));
        assert!(done.stdout == sent);

        // The command reads none of its input, and must end with its client all the same.
        let mut client = task.spawn("sleep 998 & echo $!; wait", Stdio::piped);
        let mut input = client.stdin.take().unwrap();
        std::thread::spawn(move || input.write_all(&sent));
        let mut pid = [0; 20];
        let length = client.stdout.take().unwrap().read(&mut pid).unwrap();
        let look = format!("grep -q 998 /proc/{}/cmdline", String::from_utf8_lossy(&pid[..length]).trim());
        let is_running = || task.spawn(&look, Stdio::null).wait().unwrap().success();
        wait_for("the command to start", is_running);
        client.kill().unwrap();
        client.wait().unwrap();
        wait_for("the command to end", || !is_running());
    }
}

#[test]
fn a_terminal_is_raw_follows_resizes_and_is_restored() {
    if !stowline_testkit::program_available("setsid") {
        return;
    }
    for task in Task::on_each_runtime() {
        let pty = openpty(&Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let is_raw = || !tcgetattr(&pty.slave).unwrap().local_flags.contains(LocalFlags::ICANON);
        let script =
            "trap 'echo interrupted; exit 3' INT; echo $TERM; while :; do stty size; sleep 0.1; done";
        // With no controlling terminal of its own, the client sizes the one on its standard output.
        let mut command = Command::new("setsid");
        command.args(["--wait", env!("CARGO_BIN_EXE_stowline"), "exec", &task.arn, "--", "sh", "-c", script]);
        command.env_clear().envs(task.cluster.home.variables.iter().cloned()).env("TERM", "vt100");
        let slave = || pty.slave.try_clone().unwrap();
        let mut client = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();

        let (screen, mut keys) = (Arc::new(Mutex::new(String::new())), File::from(pty.master));
        let (written, mut master) = (Arc::clone(&screen), keys.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut bytes = [0; 256];
            while let Ok(count @ 1..) = master.read(&mut bytes) {
                *written.lock().unwrap() += &String::from_utf8_lossy(&bytes[..count]);
            }
        });
        let shows = |words: &str| wait_for(words, || screen.lock().unwrap().contains(words));
        shows("vt100\r\n");
        shows("30 100\r\n");
        assert!(is_raw());
        assert!(Command::new("stty").args(["rows", "40"]).stdin(slave()).status().unwrap().success());
        shows("40 100\r\n");
        keys.write_all(b"\x03").unwrap();
        shows("interrupted");
        assert_eq!(wait_for_some("the client to end", || client.try_wait().unwrap()).code(), Some(3));
        assert!(!is_raw());
    }
}

#[test]
fn a_command_needs_permission_a_fresh_ticket_and_a_running_container() {
    let Task { cluster, definition, arn } = &Task::start(HOST);
    let exec = |task: &str, rest: &[&str]| cluster.home.run(&[&["exec", task], rest].concat());
    assert_one_line(exec(&cluster.run(definition), &["--", "true"]), 125, "--enable-execute-command");
    assert_one_line(exec(arn, &["--container", "db", "--", "true"]), 125, "--container: app");
    assert_one_line(exec(arn, &["--", "no-such-program"]), 125, "cannot run no-such-program");

    let reply = cluster.call("Stowline_V1.StartExec", json!({"task": arn, "command": ["true"]}));
    let url = format!("ws://{}/exec/{}", cluster.address, text(&reply["ticket"]));
    assert!(connect(&url).is_ok() && connect(&url).is_err());

    let client = cluster.home.spawn(&["exec", arn, "--", "sh", "-c", "echo here; sleep 999"]);
    client.wait_to_print("here");
    cluster.call("StopTask", json!({"task": arn}));
    let ended = client.finish();
    assert!(ended.code == Some(125) && ended.err.contains("the container has stopped"), "{}", ended.err);
    assert_one_line(exec(arn, &["--", "true"]), 125, "is STOPPED");
}
