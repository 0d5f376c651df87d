//! What both runtimes do alike. Each test runs once on Docker and once on host processes.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;
use stowline_model::link::OutputStream;
use stowline_model::spec::{HealthCommand, TOOLBOX_IMAGE};
use stowline_runtime::{Error, MAX_PROBE_OUTPUT_BYTES, State};
use stowline_testkit::{DEADLINE, free_port, http_get, wait_for};

use crate::node::{Node, container, port, script, single, task, texts};

macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod on_docker {
            $(#[test]
            fn $name() {
                let Some(node) = super::Node::docker() else { return };
                super::$name(&node, stowline_testkit::busybox());
            })*
        }
        mod on_the_host {
            $(#[test]
            fn $name() {
                super::$name(&super::Node::without_docker(), stowline_model::spec::HOST_IMAGE);
            })*
        }
    };
}

on_both!(
    every_step_can_be_repeated,
    a_restart_neither_loses_nor_repeats_output,
    a_signal_asks_and_a_kill_insists,
    probes_report_and_are_killed_when_late,
    a_missing_program_never_started,
    the_toolbox_serves_on_every_kind_of_port,
    a_taken_static_port_fails_the_start,
    what_cannot_be_given_is_refused,
);

fn every_step_can_be_repeated(node: &Node, image: &str) {
    let app = script(image, "echo once; exit 3");
    assert_eq!(node.inspect(&app), State::Missing);
    assert_eq!(node.start(&app), Err(Error::Missing));
    let id = node.create(&app).unwrap();
    assert_eq!(node.create(&app).unwrap(), id);
    assert_eq!(node.inspect(&app), State::Created { id: id.clone() });
    assert!(matches!(node.block(node.runtime(&app).wait(&app)), Err(Error::Refused(_))));
    node.signal(&app);

    let started_at = node.start(&app).unwrap().at;
    let exit = node.wait(&app);
    assert!(exit.code == Some(3) && exit.at >= started_at && !exit.out_of_memory, "{exit:?}");
    assert_eq!(node.create(&app).unwrap(), id);
    assert_eq!(node.start(&app).unwrap().at, started_at);
    node.signal(&app);
    node.kill(&app);
    assert_eq!(node.inspect(&app), State::Exited { id, started_at, exit });
    assert_eq!(texts(&node.output(&app)), ["once"]);

    assert_eq!(node.block(node.runtimes.tasks()).unwrap(), [app.task].into());
    for _ in 0..2 {
        node.block(node.runtimes.remove_task(app.task)).unwrap();
    }
    assert_eq!(node.block(node.runtimes.tasks()).unwrap(), [].into());
    assert_eq!((node.inspect(&app), node.wait(&app).code), (State::Missing, None));
    node.kill(&app);
}

fn a_restart_neither_loses_nor_repeats_output(node: &Node, image: &str) {
    let app = script(image, "seq 3000; echo warning >&2; printf '%20000s\\n' end; printf unfinished");
    let mut expected: Vec<_> = (1..=3000).map(|number| number.to_string()).collect();
    expected.extend([format!("{:>20000}", "end"), "unfinished".to_owned()]);
    node.launch(&app);
    node.wait(&app);
    node.restart(&app);
    let (out, err): (Vec<_>, _) =
        node.output(&app).into_iter().partition(|line| line.stream == OutputStream::Stdout);
    assert!(texts(&out) == [&expected[..]; 2].concat(), "{} lines", out.len());
    assert_eq!(texts(&err), ["warning"; 2]);
}

fn a_signal_asks_and_a_kill_insists(node: &Node, image: &str) {
    let app = script(image, "trap 'echo asked' TERM; echo ready; while :; do sleep 1000 & wait; done");
    let started = node.launch(&app);
    assert_eq!(node.first_line(&app), "ready");
    node.signal(&app);
    assert_eq!(texts(&node.first_lines(&app, 2)), ["ready", "asked"]);
    assert_eq!(node.restart(&app), started);
    node.kill(&app);
    let exit = node.wait(&app);
    assert_eq!((exit.code, exit.out_of_memory), (Some(137), false));
}

fn probes_report_and_are_killed_when_late(node: &Node, image: &str) {
    let app = single(image, &["sleep", "1000"], json!({"environment": {"COLOUR": "blue"}}));
    node.launch(&app);
    let failed = node.check(&app, "echo $COLOUR >&2; exit 4");
    assert_eq!((failed.exit_code, failed.output.as_str()), (Some(4), "blue\n"));
    let noisy = node.check(&app, "seq 100000");
    assert_eq!((noisy.exit_code, noisy.output.len()), (Some(0), MAX_PROBE_OUTPUT_BYTES));
    let absent = node.probe(&app, &HealthCommand::Exec(vec!["/absent".to_owned()]), DEADLINE);
    assert!(matches!(absent.exit_code, Some(126 | 127)) && absent.output.contains("/absent"), "{absent:?}");

    // A slow machine may need a longer limit before the probe has got as far as its child.
    let late = HealthCommand::Shell("sleep 1000 & echo $!; wait".to_owned());
    let child = (1..20).find_map(|step| {
        let probe = node.probe(&app, &late, Duration::from_millis(400 * step));
        assert_eq!(probe.exit_code, None);
        probe.output.trim().parse::<u32>().ok()
    });
    // Only root may kill in a container, and only on its own machine.
    let local = node.config.docker_host.as_ref().is_some_and(|host| host.starts_with("unix://"));
    if node.cleanup.is_none() || (local && nix::unistd::geteuid().is_root() && engine_shares_our_pids(node)) {
        let alive = format!("grep -q '^State:.[^Z]' /proc/{}/status", child.unwrap());
        wait_for("the probe's child to be killed", || node.check(&app, &alive).exit_code != Some(0));
    }
}

fn engine_shares_our_pids(node: &Node) -> bool {
    let id = &node.cleanup.as_ref().unwrap().containers()[0];
    let pid = stowline_testkit::engine::inspect(id).unwrap()["State"]["Pid"].clone();
    std::fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|groups| groups.contains(id))
}

fn a_missing_program_never_started(node: &Node, image: &str) {
    let app = single(image, &["/absent"], json!({}));
    let id = node.create(&app).unwrap();
    let Err(Error::Refused(message)) = node.start(&app) else { panic!("it started") };
    assert!(message.contains("/absent") && !message.contains("status code"), "{message}");
    assert_eq!(node.inspect(&app), State::Created { id });
}

fn the_toolbox_serves_on_every_kind_of_port(node: &Node, _: &str) {
    // Both tasks use a port that is taken on the host.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (inner, fixed) = (taken.local_addr().unwrap().port(), free_port());
    let mappings = [
        json!([port(inner, inner, None), port(inner, inner, Some(fixed))]),
        json!([port(inner - 2, inner, None)]),
    ];
    let apps =
        mappings.map(|ports| single(TOOLBOX_IMAGE, &["serve", &inner.to_string()], json!({"ports": ports})));
    let [first, second] = apps.each_ref().map(|app| node.launch(app).bindings);
    assert_eq!((first.len(), first[1].host.first, first[1].address.as_str()), (2, fixed, "0.0.0.0"));
    assert_eq!((second.len(), second[0].host.count()), (1, 3));
    for app in &apps {
        assert_eq!(node.first_line(app), format!("listening on port {inner}"));
        let probe = HealthCommand::Exec(vec!["probe".to_owned(), inner.to_string()]);
        assert_eq!(node.probe(app, &probe, DEADLINE).exit_code, Some(0));
    }
    assert_eq!(node.check(&apps[0], &format!("probe {} || exit 1", inner - 1)).exit_code, Some(1));
    for host in [first[0].host.first, fixed, second[0].host.last] {
        assert_eq!(http_get(host).as_deref(), Some("ok\n"), "port {host}");
    }

    node.signal(&apps[0]);
    assert_eq!(node.wait(&apps[0]).code, Some(0));
    assert_eq!(http_get(fixed), None);
    assert_eq!(node.restart(&apps[0]).bindings[1], first[1]);
    wait_for("the restarted server", || http_get(fixed).is_some());
}

fn a_taken_static_port_fails_the_start(node: &Node, _: &str) {
    let taken = TcpListener::bind("0.0.0.0:0").unwrap();
    let host = taken.local_addr().unwrap().port();
    let app = single(TOOLBOX_IMAGE, &["serve", "80"], json!({"ports": [port(80, 80, Some(host))]}));
    let id = node.create(&app).unwrap();
    let Err(Error::Refused(message)) = node.start(&app) else { panic!("it started") };
    assert!(message.contains(&host.to_string()), "{message}");
    assert_eq!(node.inspect(&app), State::Created { id });
}

fn what_cannot_be_given_is_refused(node: &Node, image: &str) {
    for (mut spec, extra, word) in [
        (json!({"unsupported": ["EFS is not mapped."]}), json!({}), "EFS"),
        (json!({}), json!({"gpus": 1}), "GPU"),
    ] {
        spec["containers"] = json!([container("app", image, &["true"], extra)]);
        let [app] = task(spec);
        assert!(matches!(node.create(&app), Err(Error::Unsupported(why)) if why.contains(word)), "{word}");
    }
}
