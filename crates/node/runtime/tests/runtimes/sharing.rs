//! What the containers of one task share: namespaces, and a cgroup.

use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use stowline_model::observation::RuntimeKind;
use stowline_model::spec::{HOST_IMAGE, TOOLBOX_IMAGE};
use stowline_runtime::{Context, Error, State};
use stowline_testkit::{busybox, engine, http_get, wait_for};

use crate::node::{Node, container, port, task};

fn shell(name: &str, line: &str, extra: Value) -> Value {
    container(name, busybox(), &["sh", "-c", line], extra)
}

fn host_config(node: &Node, app: &Context) -> Value {
    engine::inspect(&node.create(app).unwrap()).unwrap()["HostConfig"].take()
}

#[test]
fn containers_that_are_created_at_once_get_one_network_which_outlasts_their_restarts() {
    let Some(mut node) = Node::docker() else { return };
    let settings = json!({"docker": {
        "hostname": "box", "dns_servers": ["203.0.113.1"], "dns_search_domains": ["lab.test"],
        "extra_hosts": [{"name": "db.test", "address": "203.0.113.9"}],
        "sysctls": {"net.core.somaxconn": "77"},
    }});
    let look = "wget -Y off -qO- http://localhost/; hostname; cat /proc/sys/net/core/somaxconn; \
                grep -c -e 203.0.113.1 -e lab.test /etc/resolv.conf; grep -c db.test /etc/hosts";
    let all @ [web, client, apart] = &task(json!({"network_mode": "awsvpc", "public": true, "containers": [
        container("web", TOOLBOX_IMAGE, &["serve", "80"], json!({"ports": [port(80, 80, Some(80)), port(90, 91, None)]})),
        shell("client", look, json!({})),
        shell("settings", "ls /sys/class/net", settings),
    ]}));
    let runtime = node.runtime(web);
    node.pull(web, Default::default()).unwrap();
    node.block(try_join_all(all.iter().map(|app| runtime.create(app)))).unwrap();
    let bindings = node.start(web).unwrap().bindings;
    assert_eq!(bindings.iter().map(|binding| binding.host.count()).collect::<Vec<_>>(), [1, 2]);
    wait_for("the server", || http_get(bindings[0].host.first).is_some());

    node.restart_agent();
    assert_eq!(node.run(client), ["ok", "box", "77", "2", "1"]);
    assert!(node.run(apart).contains(&"eth0".to_owned()));
    node.kill(web);
    node.wait(web);
    assert_eq!(node.restart(web).bindings, bindings);
    wait_for("the server again", || http_get(bindings[0].host.first).is_some());
    assert_eq!(node.cleanup.as_ref().unwrap().containers().len(), 4);

    node.kill(web);
    node.wait(web);
    node.block(node.runtime(web).sandbox().release(web)).unwrap();
    assert_eq!(node.block(node.runtime(web).sandbox().wait_for_pause(web)).unwrap().code, Some(137));
    let error = node.block(node.runtime(web).restart(web)).unwrap_err();
    assert_eq!(error.to_string(), "the task's pause container cannot run: it has stopped");
    node.block(node.runtimes.remove_task(web.task)).unwrap();
    assert_eq!(node.cleanup.as_ref().unwrap().containers(), [""; 0]);
}

#[test]
fn pid_and_ipc_modes_share_what_they_name() {
    let Some(node) = Node::docker() else { return };
    let look = "readlink /proc/self/ns/pid; readlink /proc/self/ns/ipc; grep -c /dev/shm /proc/mounts";
    let seen = |network: &str, pid: &str, ipc: &str| {
        let line = format!("echo $({look}); sleep 1000");
        let containers = ["a", "b"].map(|name| shell(name, &line, json!({})));
        let apps: [_; 2] = task(
            json!({"network_mode": network, "pid_mode": pid, "ipc_mode": ipc, "containers": containers}),
        );
        apps.iter().for_each(|app| drop(node.launch(app)));
        apps.map(|app| node.first_line(&app).split(' ').map(str::to_owned).collect::<Vec<_>>())
    };
    let [host, other] = seen("none", "host", "host");
    assert_eq!(host, other);
    let [a, b] = seen("host", "task", "none");
    assert!(a[0] == b[0] && a[0] != host[0] && a[1] != b[1] && a[2] == "0", "{a:?} {b:?}");
    let [a, b] = seen("none", "private", "task");
    assert!(a[0] != b[0] && a[1] == b[1] && a[1] != host[1], "{a:?} {b:?}");
}

#[test]
fn a_host_process_shares_nothing() {
    let node = Node::without_docker();
    let processes = node.runtimes.of_kind(RuntimeKind::Process).unwrap();
    for (member, value, field) in [
        ("network_mode", "awsvpc", "networkMode"),
        ("pid_mode", "task", "pidMode"),
        ("ipc_mode", "task", "ipcMode"),
    ] {
        for image in [TOOLBOX_IMAGE, HOST_IMAGE] {
            let [app] =
                task(json!({member: value, "containers": [container("app", image, &["true"], json!({}))]}));
            assert_eq!(
                node.block(processes.create(&app)),
                Err(Error::Unsupported(format!("a host process cannot honour {field} {value}")))
            );
        }
    }
}

/// Returns the directories of a cgroup, in whichever hierarchies it is.
fn directories(parent: &str) -> Vec<PathBuf> {
    let root = Path::new("/sys/fs/cgroup");
    let hierarchies = std::fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let below = [parent.trim_start_matches('/').to_owned(), format!("stowline.slice/{parent}")];
    let places =
        hierarchies.chain([root.to_owned()]).flat_map(|path| below.each_ref().map(|name| path.join(name)));
    places.filter(|path| path.is_dir()).collect()
}

#[test]
fn the_tasks_cpu_and_memory_cap_the_sum_of_its_containers() {
    let Some(mut node) = Node::docker() else { return };
    // `dd` has filled its buffer by the time that its first byte arrives, and then waits to write the rest.
    let hold =
        "dd if=/dev/zero bs=40M count=1 2>/dev/null | { head -c 1 >/dev/null; echo held; sleep 1000; }";
    let containers =
        ["a", "b"].map(|name| shell(name, hold, json!({"docker": {"max_swap": 0, "swappiness": 0}})));
    let spec = json!({"network_mode": "none", "cpu": 512, "memory": 64, "containers": containers});
    let holders = |node: &Node, apps: &[Context; 2]| {
        for app in apps {
            node.launch(app);
            node.first_line(app);
        }
        apps.iter().filter(|app| node.check(app, "pidof dd").exit_code == Some(0)).count()
    };
    let capped = task(spec.clone());
    let Some(parent) = host_config(&node, &capped[0])["CgroupParent"]
        .as_str()
        .filter(|parent| !parent.is_empty())
        .map(str::to_owned)
    else {
        return stowline_testkit::skip("this user cannot make cgroups for this engine");
    };
    assert!(holders(&node, &capped) < 2);
    let read = |file: &str| {
        directories(&parent).iter().find_map(|directory| std::fs::read_to_string(directory.join(file)).ok())
    };
    assert!(read("cpu.cfs_quota_us").or(read("cpu.max")).unwrap().starts_with("50000"));

    node.restart_agent();
    node.block(node.runtimes.remove_task(capped[0].task)).unwrap();
    assert_eq!(directories(&parent), Vec::<PathBuf>::new());

    node.config.task_cgroups = false;
    node.restart_agent();
    let apart = task(spec);
    assert_eq!(holders(&node, &apart), 2);
    assert_eq!(host_config(&node, &apart[0])["Memory"], 64 << 20);
}

#[test]
fn linux_parameters_sysctls_and_dns_take_effect() {
    let Some(node) = Node::docker() else { return };
    let line = "df -k /dev/shm | awk 'END {print $2}'; cat /proc/sys/net/core/somaxconn; grep CapBnd /proc/self/status; \
                grep -c -e 203.0.113.1 -e lab.test /etc/resolv.conf; head -c 3 /dev/blank | wc -c; \
                grep NoNewPrivs /proc/self/status";
    let options = json!({"docker": {
        "shared_memory": 3, "sysctls": {"net.core.somaxconn": "77"},
        "drop_capabilities": ["ALL"], "add_capabilities": ["CHOWN"], "security_options": ["no-new-privileges"],
        "dns_servers": ["203.0.113.1"], "dns_search_domains": ["lab.test"],
        "devices": [{"host_path": "/dev/zero", "container_path": "/dev/blank", "permissions": "r"}],
    }});
    let [app] = task(json!({"containers": [shell("app", line, options)]}));
    assert_eq!(node.run(&app), ["3072", "77", "CapBnd:\t0000000000000001", "2", "3", "NoNewPrivs:\t1"]);
}

#[test]
fn a_host_process_keeps_what_was_injected_for_as_long_as_its_agent_lives() {
    let mut node = Node::without_docker();
    let line = ["sh", "-c", "test $KEY = hidden$0", "-value"];
    let [app] = task(
        json!({"containers": [container("app", HOST_IMAGE, &line, json!({"environment": {"KEY": "plain"}}))]}),
    );
    let mut given = app.clone();
    given.injected.environment.insert("KEY".to_owned(), "hidden-value".to_owned());
    node.create(&given).unwrap();
    node.start(&app).unwrap();
    assert_eq!(node.wait(&app).code, Some(0));
    node.restart(&app);
    assert_eq!(node.wait(&app).code, Some(0));
    assert!(!node.runtime(&app).needs_recreate(&app));
    node.restart_agent();
    assert!(node.runtime(&app).needs_recreate(&app) && matches!(node.inspect(&app), State::Exited { .. }));
}

#[test]
fn a_kill_at_the_tasks_memory_limit_is_heard_of_only_by_the_container_that_lost_a_process() {
    let Some(node) = Node::docker() else { return };
    let containers =
        [shell("idle", "sleep 1000", json!({})), shell("hog", "tail /dev/zero; sleep 1000", json!({}))];
    let [idle, hog] = task(json!({"network_mode": "none", "memory": 32, "containers": containers}));
    node.launch(&idle);
    node.launch(&hog);
    let runtime = node.runtime(&hog);
    node.block(runtime.wait_for_oom_kill(&hog));
    let told = async {
        tokio::time::timeout(std::time::Duration::from_secs(2), runtime.wait_for_oom_kill(&idle)).await
    };
    assert!(node.block(told).is_err());
}
