//! What only a container has: limits, volumes, links, terminals and an image's own settings.

use serde_json::json;
use stowline_model::spec::TOOLBOX_IMAGE;
use stowline_testkit::engine::{self, CleanupGuard};
use stowline_testkit::{Registry, busybox, free_port, http_get, unique, wait_for};

use crate::node::{Node, container, port, script, single, task, texts};

const HOG: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

#[test]
fn the_engine_takes_the_limits_and_options() {
    let Some(node) = Node::docker() else { return };
    let line = "id -un; hostname; pwd; ulimit -n; grep -c db.test /etc/hosts; touch /scratch/a; \
                touch /a 2>/dev/null || echo read-only; echo $AWS_EXECUTION_ENV $AWS_REGION";
    let options = json!({
        "cpu": 100, "memory_reservation": 1, "working_directory": "/tmp",
        "log": {"driver": "awslogs", "options": {"awslogs-group": "app"}},
        "docker": {
            "user": "nobody", "hostname": "box", "read_only_root": true, "drop_capabilities": ["ALL"],
            "extra_hosts": [{"name": "db.test", "address": "203.0.113.9"}],
            "ulimits": [{"name": "nofile", "soft": 123, "hard": 456}],
            "tmpfs": [{"path": "/scratch", "size": 1, "options": ["mode=777"]}],
        },
    });
    let containers = [container("app", busybox(), &["sh", "-c", line], options)];
    let [app] = task(json!({"cpu": 10_000 * 1024, "memory": 64, "containers": containers}));
    assert_eq!(node.run(&app), ["nobody", "box", "/tmp", "123", "1", "read-only", "AWS_ECS_EC2 eu-west-1"]);

    let host = &engine::inspect(&node.create(&app).unwrap()).unwrap()["HostConfig"];
    let processors = engine::request("GET", "/info", None).1["NCPU"].as_i64().unwrap();
    assert_eq!(host["NanoCpus"], processors * 1_000_000_000);
    assert_eq!((&host["Memory"], &host["CpuShares"]), (&json!(64 << 20), &json!(100)));
    assert_eq!(host["LogConfig"]["Type"], "json-file");
}

#[test]
fn out_of_memory_is_reported_only_when_it_ended_the_container() {
    let Some(mut node) = Node::docker() else { return };
    let limited =
        |line: &str| single(busybox(), &["sh", "-c", line], json!({"memory": 24, "docker": {"max_swap": 0}}));
    let hog = limited(&format!("exec {HOG}"));
    let survivor = limited(&format!("{HOG}; exit 0"));
    let killed = limited(&format!("exec 2>/dev/null; {HOG}; echo $?; sleep 1000"));
    for app in [&hog, &survivor, &killed] {
        node.launch(app);
    }
    assert_eq!(node.first_line(&killed), "137");
    node.kill(&killed);
    node.restart_agent();
    let verdicts =
        [&hog, &survivor, &killed].map(|app| node.wait(app)).map(|exit| (exit.code, exit.out_of_memory));
    assert_eq!(verdicts, [(Some(137), true), (Some(0), false), (Some(137), false)]);
}

#[test]
fn a_kill_for_memory_straight_after_the_start_is_never_missed() {
    let Some(node) = Node::docker() else { return };
    let options = json!({"memory": 8, "docker": {"max_swap": 0}});
    let hogs = [(); 4].map(|()| single(busybox(), &HOG.split(' ').collect::<Vec<_>>(), options.clone()));
    for hog in &hogs {
        node.launch(hog);
    }
    assert_eq!(hogs.map(|hog| node.wait(&hog).out_of_memory), [true; 4]);
}

#[test]
fn volumes_are_shared_and_only_the_tasks_own_are_removed() {
    let name = unique("shared");
    let shared = CleanupGuard::label("stowline.test", &name);
    let Some(node) = Node::docker() else { return };
    let host = node.directory.path().join("host");
    let mount = |volume: &str, path: &str| json!({"volume": volume, "path": path, "read_only": false});
    let spec = |autoprovision: bool| {
        let driver = json!({"labels": {"stowline.test": name}});
        let mounts =
            json!({"mounts": [mount("own", "/own"), mount("host", "/host"), mount(&name, "/shared")]});
        let from = json!({"volumes_from": [{"container": "writer", "read_only": true}]});
        let write = "for d in own host shared; do echo $d >> /$d/file; done; chmod -R a+rwX /host";
        let read = "cat /own/file /shared/file; touch /own/x 2>/dev/null || echo read-only";
        task::<2>(json!({
            "network_mode": "none",
            "volumes": [
                {"name": "own", "source": {"task": {}}},
                {"name": "host", "source": {"host_path": host}},
                {"name": name, "source": {"shared": {"driver": driver, "autoprovision": autoprovision}}},
            ],
            "containers": [
                container("writer", busybox(), &["sh", "-c", write], mounts),
                container("reader", busybox(), &["sh", "-c", read], from),
            ],
        }))
    };
    let error = node.create(&spec(false)[0]).unwrap_err().to_string();
    assert!(error.contains(&format!("{name} does not exist")), "{error}");

    let [first, _] = spec(true);
    node.run(&first);
    let [writer, reader] = spec(false);
    node.run(&writer);
    assert_eq!(node.run(&reader), ["own", "shared", "shared", "read-only"]);

    let own = node.cleanup.as_ref().unwrap();
    assert_eq!(own.volumes().len(), 2);
    node.block(node.runtimes.remove_task(writer.task)).unwrap();
    assert_eq!((own.volumes().len(), own.containers().len()), (1, 1));
    node.block(node.runtimes.purge()).unwrap();
    assert_eq!((own.volumes(), shared.volumes()), (vec![], vec![name.clone()]));
    // A test that itself runs in a container does not see the engine's directories.
    if host.exists() {
        assert_eq!(std::fs::read_to_string(host.join("file")).unwrap(), "host\nhost\n");
    }
}

#[test]
fn a_link_reaches_its_sibling_by_alias() {
    let Some(node) = Node::docker() else { return };
    let link = json!({"links": [{"container": "web_server", "alias": "backend"}]});
    let [server, client] = task(json!({"containers": [
        container("web_server", TOOLBOX_IMAGE, &["serve", "80"], json!({})),
        container("webserver", busybox(), &["wget", "-Y", "off", "-qO-", "http://backend/"], link),
    ]}));
    node.launch(&server);
    node.first_line(&server);
    assert_eq!(node.run(&client), ["ok"]);
}

#[test]
fn a_host_network_port_is_reported_and_reached() {
    let Some(node) = Node::docker() else { return };
    let number = free_port();
    let ports = json!({"ports": [port(number, number, None)]});
    let containers = [container("app", TOOLBOX_IMAGE, &["serve", &number.to_string()], ports)];
    let [app] = task(json!({"network_mode": "host", "containers": containers}));
    assert_eq!(node.launch(&app).bindings[0].host.first, number);
    wait_for("the server", || http_get(number).is_some());
}

#[test]
fn a_terminals_output_is_followed_across_a_restart() {
    let Some(node) = Node::docker() else { return };
    let line = "test -t 1 && echo terminal; printf '%20000s\\n' end; printf prompt";
    let app = single(busybox(), &["sh", "-c", line], json!({"docker": {"terminal": true}}));
    let expected = ["terminal".to_owned(), format!("{:>20000}", "end"), "prompt".to_owned()];
    node.launch(&app);
    node.wait(&app);
    node.restart(&app);
    assert_eq!(texts(&node.output(&app)), [&expected[..]; 2].concat());
}

#[test]
fn the_images_signal_and_region_count_but_not_its_health_check() {
    let Some(node) = Node::docker() else { return };
    let registry = Registry::start();
    let settings = json!({
        "StopSignal": "SIGUSR1",
        "Env": ["AWS_DEFAULT_REGION=ap-south-1"],
        "Healthcheck": {"Test": ["CMD", "false"]},
        "Volumes": {"/data": {}},
    });
    let line = "trap 'exit 7' USR1; echo $AWS_REGION/$AWS_DEFAULT_REGION; sleep 1000 & wait";
    let app = script(&registry.publish_with("app", &settings), line);
    node.launch(&app);
    assert_eq!(node.first_line(&app), "/ap-south-1");
    let inspected = engine::inspect(&node.create(&app).unwrap()).unwrap();
    assert!(inspected["State"]["Health"].is_null());
    node.signal(&app);
    assert_eq!(node.wait(&app).code, Some(7));
    node.block(node.runtimes.remove_task(app.task)).unwrap();
    assert_eq!(engine::inspect_volume(inspected["Mounts"][0]["Name"].as_str().unwrap()), None);
}

#[test]
fn the_toolbox_runs_as_any_user_in_little_memory() {
    let Some(node) = Node::docker() else { return };
    let options = json!({
        "memory": 16,
        "environment": {"LD_LIBRARY_PATH": "/opt/lib"},
        "docker": {"user": "1234", "read_only_root": true},
    });
    assert_eq!(node.run(&single(TOOLBOX_IMAGE, &["echo", "hello", "there"], options)), ["hello there"]);
}

#[test]
fn the_toolbox_obeys_a_signal_sent_straight_after_its_start() {
    let Some(node) = Node::docker() else { return };
    let containers = [container("app", TOOLBOX_IMAGE, &[], json!({}))];
    let [app] = task(json!({"network_mode": "none", "containers": containers}));
    node.launch(&app);
    node.signal(&app);
    assert_eq!(node.wait(&app).code, Some(0));
}

#[test]
fn a_discarded_container_keeps_its_output_and_cannot_be_started() {
    let (Some(node), Some(image)) = (Node::docker(), stowline_testkit::busybox_image()) else { return };
    let app = script(image, "echo said; sleep 600");
    node.launch(&app);
    assert_eq!(node.first_line(&app), "said");
    for _ in 0..2 {
        node.block(node.runtime(&app).discard(&app)).unwrap();
        assert_eq!(texts(&node.output(&app)), ["said"]);
        assert!(node.block(node.runtime(&app).restart(&app)).is_err());
    }
}
