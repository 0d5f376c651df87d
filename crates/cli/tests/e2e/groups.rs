//! Node groups, with the local driver and with one that only records what it is asked.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use stowline_testkit::engine::{CleanupGuard, containers, inspect};
use stowline_testkit::{docker_available, wait_for, wait_for_some};

use crate::harness::{Cluster, Home, assert_one_line, example, merged, pluck, text, toolbox};

/// This driver only records. Each machine is a file that holds the request which made it. A file named
/// `before-VERB` or `after-VERB` is run at that point.
const RECORDER: &str = r#"#!/bin/sh
cd "$(dirname "$0")" || exit
request=$(cat)
member() { printf %s "$request" | sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }
group=$(member group)
[ ! -f "before-$1" ] || . "./before-$1"
case $1 in
  launch)
    id=$group.$(member clientToken)
    [ -f "machines/$id" ] || { printf %s "$request" >"$id" && mv "$id" machines/; }
    reply="{\"id\": \"$id\"}" ;;
  list)
    for id in $(ls machines | grep "^$group\."); do
      reply="$reply${reply:+,}{\"id\": \"$id\", \"clientToken\": \"${id#*.}\"}"
    done
    reply="{\"machines\": [$reply]}" ;;
  terminate) rm -f "machines/$(member id)" ;;
esac
[ ! -f "after-$1" ] || . "./after-$1"
echo "$reply"
"#;
const NO_DELAYS: [&str; 4] = ["--settle-time", "0s", "--deactivation-delay", "0s"];

pub(crate) fn recording() -> Cluster {
    let mut home = Home::without_docker();
    fs::create_dir(home.path("machines")).unwrap();
    let driver = home.file("recorder", RECORDER);
    fs::set_permissions(&driver, fs::Permissions::from_mode(0o755)).unwrap();
    home.set(("STOWLINE_DRIVER", &format!("recorder={driver}")));
    Cluster::start(home, &["server"])
}

pub(crate) fn group(name: &str, more: Value) -> Value {
    let node = json!({"cpu": 1024, "memory": 512});
    merged(
        json!({"name": name, "os": "linux", "maximum": 3, "node": node, "driver": {"name": "recorder"}}),
        more,
    )
}

impl Cluster {
    pub(crate) fn apply_group(&self, group: &Value) -> Value {
        let file = self.home.file("group.json", group);
        serde_json::from_str(&self.home.ok(&["group", "apply", "--json", &file])).unwrap()
    }

    /// Gives each group a provider of the same name, with managed scaling.
    fn provide(&self, groups: &[&str]) {
        for name in groups {
            let scaling = json!({"status": "ENABLED", "instanceWarmupPeriod": 0});
            let bound =
                json!({"autoScalingGroupArn": self.node_group(name)["arn"], "managedScaling": scaling});
            self.call("CreateCapacityProvider", json!({"name": name, "autoScalingGroupProvider": bound}));
        }
        let strategy: Vec<_> =
            groups.iter().map(|name| json!({"capacityProvider": name, "weight": 1})).collect();
        let request = json!({"cluster": "default", "capacityProviders": groups, "defaultCapacityProviderStrategy": strategy});
        self.call("PutClusterCapacityProviders", request);
    }

    fn node_group(&self, name: &str) -> Value {
        self.call("Stowline_V1.DescribeNodeGroup", json!({"name": name}))
    }

    fn wait_for_group_event(&self, name: &str, words: &str) {
        wait_for(words, || pluck(&self.node_group(name)["events"], "message").to_string().contains(words));
    }

    pub(crate) fn wait_for_machines(&self, name: &str, states: &[&str]) -> Value {
        wait_for_some(&format!("{name} to be {states:?}"), || {
            Some(self.node_group(name)["machines"].take())
                .filter(|machines| pluck(machines, "state") == json!(states))
        })
    }

    /// Returns the launch requests of the machines that the recording driver has.
    pub(crate) fn recorded(&self) -> Vec<Value> {
        let files = fs::read_dir(self.home.path("machines")).unwrap();
        let texts = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
        texts.map(|text| serde_json::from_str(&text).unwrap()).collect()
    }
}

fn token_in(launch: &Value) -> &str {
    let line = text(&launch["userData"]).lines().find_map(|line| line.trim().strip_prefix("token = "));
    line.unwrap().trim_matches('"')
}

/// This guard terminates a group's hosts, however the test ends.
struct Hosts<'a>(&'a Cluster, &'a str);

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        let Self(cluster, name) = self;
        cluster.home.run(&["group", "delete", name, "--force"]);
        wait_for("the group to go", || cluster.home.run(&["group", "show", name]).code == Some(1));
    }
}

fn with_local_driver() -> Cluster {
    Cluster::start(Home::new(), &[&["server", "--driver", "local"], &NO_DELAYS[..]].concat())
}

#[test]
fn a_service_makes_the_local_driver_start_real_nodes_which_go_when_it_is_scaled_to_zero() {
    if !docker_available() {
        return;
    }
    let (cluster, name) = (with_local_driver(), &stowline_testkit::unique("rack"));
    let file = fs::read_to_string(example("groups/local.yaml")).unwrap();
    let file = file.replace("name: laptop", &format!("name: {name}")).replace("idle: 30s", "idle: 0s");
    cluster.home.ok(&["group", "apply", &cluster.home.file("local.yaml", file)]);
    let _hosts = Hosts(&cluster, name);
    cluster.provide(&[name]);
    let hosts = || containers(&format!("stowline.host.group={name}"));
    assert!(cluster.instances("").is_empty() && hosts().is_empty());

    // Two of these tasks fill a node.
    let definition =
        cluster.register(&[toolbox("app", &["pause"], json!({"memory": 250, "stopTimeout": 2}))], json!({}));
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 3}),
    );
    let service = || cluster.call("DescribeServices", json!({"services": ["web"]}))["services"][0].take();
    wait_for("the tasks to run", || service()["runningCount"] == 3);
    let machines = cluster.wait_for_machines(name, &["RUNNING", "RUNNING"]);
    assert_eq!(hosts().len(), 2);
    for machine in machines.as_array().unwrap() {
        let instance = cluster.instance(text(&machine["containerInstanceArn"]));
        assert_eq!(
            (&instance["ec2InstanceId"], text(&instance["capacityProviderName"])),
            (&machine["id"], &**name)
        );
        let offered = pluck(&instance["registeredResources"], "integerValue");
        assert_eq!(offered.as_array().unwrap()[..2], [1024, 512]);
    }
    assert_eq!(cluster.instances("attribute:pool == laptop").len(), 2);
    let tasks = cluster.call("ListTasks", json!({}))["taskArns"].take();
    let of_tasks = || {
        let label = |arn| format!("com.amazonaws.ecs.task-arn={}", text(arn));
        tasks.as_array().unwrap().iter().flat_map(|arn| containers(&label(arn))).collect::<Vec<_>>()
    };
    let states: Vec<_> = of_tasks().iter().map(|id| inspect(id).unwrap()["State"]["Status"].take()).collect();
    assert_eq!(states, ["running"; 3]);

    cluster.call("UpdateService", json!({"service": "web", "desiredCount": 0}));
    cluster.wait_for_machines(name, &[]);
    for arn in tasks.as_array().unwrap() {
        let task = cluster.task(text(arn));
        // Only its agent can have told the exit code, so the node outlived the task.
        let drained = task["containers"][0]["exitCode"].is_number();
        assert!(drained && task["stopCode"] == "ServiceSchedulerInitiated", "{task:#}");
    }
    assert_eq!((hosts().len(), of_tasks().len(), cluster.instances("").len()), (0, 0, 0));
}

#[test]
fn a_local_host_whose_user_data_fails_is_reported_and_removed() {
    if !docker_available() {
        return;
    }
    let (cluster, name) = (with_local_driver(), &stowline_testkit::unique("broken"));
    let more = json!({
        "minimum": 1, "driver": {"name": "local"}, "bootstrap": {"before": "false"},
    });
    cluster.apply_group(&group(name, more));
    let _hosts = Hosts(&cluster, name);
    let machine = wait_for_some("a machine", || cluster.node_group(name)["machines"].get(0).cloned());
    cluster.wait_for_group_event(name, "FAILED in step before-1");
    wait_for("the host to go", || {
        containers(&format!("stowline.host.client-token={}", text(&machine["clientToken"]))).is_empty()
    });
}

#[test]
fn each_task_grows_only_the_group_of_its_own_system_with_user_data_for_that_system() {
    let cluster = recording();
    let node = json!({"cpu": 1024, "memory": 512, "osFamily": "WINDOWS_SERVER_2022_CORE"});
    let windows = json!({"os": "windows", "node": node, "bootstrap": {"before": "Start-Service docker"}});
    let warnings = cluster.apply_group(&group("windows", windows))["warnings"].to_string();
    assert!(
        warnings.contains("--program windows-x86_64=PATH") && warnings.contains("--advertise-url"),
        "{warnings}"
    );
    cluster.apply_group(&group("linux", json!({"bootstrap": {"format": "cloud-config"}})));
    cluster.provide(&["linux", "windows"]);

    let container = [toolbox("app", &["pause"], json!({"image": "example/app", "cpu": 512, "memory": 400}))];
    let run = |family: &str| {
        let platform = json!({"runtimePlatform": {"operatingSystemFamily": family}});
        let task = cluster.task(&cluster.run(&cluster.register(&container, platform)));
        assert_eq!(task["lastStatus"], "PROVISIONING");
    };
    run("WINDOWS_SERVER_2022_CORE");
    cluster.wait_for_machines("windows", &["JOINING"]);
    assert_eq!(cluster.node_group("linux")["machines"], json!([]));
    run("LINUX");
    run("LINUX");
    cluster.wait_for_machines("linux", &["JOINING", "JOINING"]);
    cluster.wait_for_machines("windows", &["JOINING"]);

    let launches = cluster.recorded();
    let tokens: std::collections::BTreeSet<_> = launches.iter().map(token_in).collect();
    assert_eq!((launches.len(), tokens.len()), (3, 3));
    for launch in &launches {
        assert_eq!(launch["node"]["os"], launch["group"]);
        let checked =
            cluster.home.run(&["bootstrap", "check", &cluster.home.file("data", text(&launch["userData"]))]);
        let format = if launch["group"] == "linux" { "cloud-config" } else { "EC2Launch" };
        let told = checked.out + &checked.err;
        assert!(checked.code == Some(0) && told.contains(format) && !told.contains("warning:"), "{told}");
    }
    assert!(cluster.home.ok(&["group", "scale", "linux", "2"]).contains("still follows demand"));
}

#[test]
fn explain_and_why_tell_of_a_wait_for_a_group() {
    let cluster = recording();
    cluster.apply_group(&group("rack", json!({})));
    cluster.provide(&["rack"]);
    let definition = cluster.register(&[toolbox("app", &["pause"], json!({}))], json!({}));
    assert!(
        cluster.home.run(&["explain", &definition]).out.starts_with("The task would wait in PROVISIONING")
    );
    cluster.call(
        "CreateService",
        json!({"serviceName": "web", "taskDefinition": definition, "desiredCount": 1}),
    );
    for name in [&cluster.run(&definition), "web"] {
        let told = wait_for_some("a waiting task", || {
            Some(cluster.home.ok(&["why", name]))
                .filter(|answer| answer.contains("It is waiting for a node of group rack"))
        });
        assert!(told.starts_with("Waiting: ") && told.contains("It fails if it has no node in "), "{told}");
    }
}

#[test]
fn a_server_killed_in_the_middle_of_a_launch_neither_leaks_nor_doubles_the_machine() {
    for moment in ["before-launch", "after-launch"] {
        let mut cluster = recording();
        // The driver dies with the server, as in a power cut.
        let hook = cluster
            .home
            .file(moment, format!("mv {moment} reached; while kill -0 $PPID; do sleep 0.1; done; exit 1"));
        cluster.apply_group(&group("rack", json!({"minimum": 1})));
        wait_for("the driver", || !fs::exists(&hook).unwrap());
        cluster.restart();
        let machine = cluster.wait_for_machines("rack", &["JOINING"])[0].take();
        let [launch] = &cluster.recorded()[..] else { panic!("{:?}", cluster.recorded()) };
        assert_eq!(machine["id"], format!("rack.{}", text(&launch["clientToken"])));

        // The token of whichever try made the machine lets one node join, and no other.
        let join = |name| cluster.home.agent(&cluster.url(), name, &["--token", token_in(launch)]);
        let _agent = join("first");
        cluster.wait_for_machines("rack", &["RUNNING"]);
        join("second").wait_to_print("join token");
        assert_eq!(cluster.instances("").len(), 1);
        cluster.home.ok(&["group", "delete", "rack"]);
        wait_for("the machine to go", || cluster.recorded().is_empty());
    }
}

#[test]
fn a_driver_that_fails_hangs_or_prints_rubbish_gives_an_event_and_is_tried_again() {
    let cluster = recording();
    let faults = r#"case $group in
        fails) echo "$request" | grep -o 'stow1_[0-9a-f]*' >&2; echo "no room in the pool $STOWLINE_DRIVER." >&2; exit 4 ;;
        hangs) sleep 600 ;;
        babbles) echo 'Launching, please wait'; exit ;;
    esac"#;
    let hook = cluster.home.file("before-launch", faults);
    let events = [
        ("fails", "the driver recorder failed (exit status: 4): stow1_[hidden] no room in the pool ."),
        ("hangs", "the driver recorder did not finish in 2s, and was killed"),
        ("babbles", "a byte-order mark): Launching, please wait"),
    ];
    for (name, _) in events {
        let limit = if name == "hangs" { "2s" } else { "1m" };
        cluster.apply_group(&group(name, json!({"minimum": 1, "timeouts": {"driver": limit}})));
    }
    for (name, event) in events {
        cluster.wait_for_group_event(name, event);
        assert_eq!(cluster.node_group(name)["status"], "FAILING");
    }
    fs::remove_file(hook).unwrap();
    for (name, _) in events {
        cluster.wait_for_machines(name, &["JOINING"]);
        assert_eq!(cluster.node_group(name)["status"], "ACTIVE");
    }
    let launches = cluster.recorded();
    assert_eq!(launches.len(), 3);
    let told = cluster.server.err() + &cluster.home.ok(&["group", "show", "fails"]);
    assert!(
        told.contains("no room") && launches.iter().all(|launch| !told.contains(token_in(launch))),
        "{told}"
    );
}

#[test]
fn the_server_judges_a_file_itself_and_runs_only_its_own_drivers() {
    let cluster = recording();
    let refuses = |file: String, words| {
        let request = json!({"file": file, "fileName": "rack.yaml"});
        cluster.refuses("Stowline_V1.PutNodeGroup", request, "InvalidParameterException", words);
    };
    let mixed = fs::read_to_string(example("groups/linux-ec2.yaml"))
        .unwrap()
        .replace("dnf install -y", "Start-Service");
    let refused = cluster.home.run(&["group", "apply", &cluster.home.file("rack.yaml", &mixed)]);
    assert!(refused.code == Some(1) && refused.err.contains("rack.yaml:14:5"), "{}", refused.err);
    refuses(mixed, "rack.yaml:14:5");
    for (driver, words) in
        [("local", "--driver local."), ("sh", "--driver sh=PATH"), ("/bin/sh", "never a path")]
    {
        refuses(group("rack", json!({"driver": {"name": driver}})).to_string(), words);
    }
    assert_eq!(cluster.home.ok(&["group", "list", "--json"]).trim(), "[]");

    let absent = cluster.home.run(&["server", "--listen", "127.0.0.1:0", "--driver", "lab=/no/such/driver"]);
    assert_one_line(absent, 1, "--driver lab: cannot find /no/such/driver");
}

#[test]
fn groups_are_applied_listed_scaled_and_deleted_without_showing_their_settings() {
    let cluster = recording();
    let private = json!({
        "driver": {"name": "recorder", "settings": {"password": "hunter2"}}, "bootstrap": {"after": "echo hunter2"},
    });
    let mut rack = group("rack", private);
    let apply = |group: &Value| {
        let put = cluster.apply_group(group);
        json!([put["outcome"], put["group"]["revision"], put["group"]["desired"]])
    };
    assert_eq!(apply(&rack), json!(["CREATED", 1, 0]));
    assert_eq!(cluster.home.ok(&["group", "scale", "rack", "2"]), "node group rack is to have 2 machines\n");
    cluster.wait_for_machines("rack", &["JOINING", "JOINING"]);
    assert_eq!(cluster.recorded()[0]["settings"], json!({"password": "hunter2"}));
    assert_eq!(apply(&rack), json!(["UNCHANGED", 1, 2]));
    rack["node"]["memory"] = json!(1024);
    assert_eq!(apply(&rack), json!(["UPDATED", 2, 2]));
    assert_one_line(cluster.home.run(&["group", "scale", "rack", "4"]), 1, "3");
    assert_one_line(cluster.home.run(&["group", "show", "shelf"]), 1, "shelf");

    for name in ["a", "b"] {
        cluster.apply_group(&group(name, json!({"cluster": "other"})));
    }
    assert_eq!(
        pluck(&cluster.all("Stowline_V1.ListNodeGroups", json!({}), "groups"), "name"),
        json!(["a", "b", "rack"])
    );
    assert_eq!(
        cluster.home.ok(&["group", "list", "--cluster", "default"]),
        "NAME  CLUSTER  STATUS  OS     DRIVER    PROVIDER  SIZE  DESIRED  PENDING  RUNNING  LEAVING\n\
         rack  default  ACTIVE  LINUX  recorder  -         0-3   2        2        0        0\n"
    );
    assert!(!cluster.node_group("rack").to_string().contains("hunter2"));
    let files = fs::read_dir(cluster.home.path("stowline")).unwrap();
    let stored: Vec<u8> = files.filter_map(|file| fs::read(file.unwrap().path()).ok()).flatten().collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("recorder") && !stored.contains("hunter2"));

    cluster.home.ok(&["group", "delete", "rack"]);
    wait_for("the group to go", || cluster.home.run(&["group", "show", "rack"]).code == Some(1));
    assert_eq!(cluster.recorded(), [Value::Null; 0]);
}

#[test]
fn the_local_driver_makes_one_host_for_a_token_and_touches_no_other_groups() {
    if !docker_available() {
        return;
    }
    let (home, store) = (Home::new(), stowline_testkit::unique("store"));
    let _sweep = CleanupGuard::label("stowline.host.store", &store);
    let run = |verb, more| {
        let node = json!({
            "os": "linux", "osFamily": "LINUX", "architecture": "x86_64", "cpu": 1, "memory": 1, "gpus": 0,
            "attributes": {},
        });
        let request = json!({
            "version": 1, "store": store, "group": "rack", "cluster": "lab", "settings": {},
            "clientToken": "one", "userData": "true", "node": node,
        });
        let input = fs::File::open(home.file("request", merged(request, more))).unwrap();
        let mut driver = std::process::Command::new(env!("CARGO_BIN_EXE_stowline"));
        driver.env_clear().envs(home.variables.iter().cloned());
        let output = driver.args(["driver", "local", verb]).stdin(input).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).map_err(|_| String::from_utf8(output.stderr).unwrap())
    };
    let id = run("launch", json!({})).unwrap()["id"].take();
    assert_eq!(run("launch", json!({"userData": "false"})).unwrap()["id"], id);
    for other in [json!({"group": "shelf", "id": id}), json!({"store": "another", "id": id})] {
        assert_eq!(run("list", other.clone()), Ok(json!({"machines": []})));
        assert!(run("terminate", other).unwrap_err().contains("not a host of this group"));
    }
    assert_eq!(run("list", json!({})), Ok(json!({"machines": [{"id": id, "clientToken": "one"}]})));
    for _ in 0..2 {
        assert_eq!(run("terminate", json!({"id": id})), Ok(json!({})));
        assert_eq!(inspect(text(&id)), None);
    }
}

#[test]
fn user_data_can_name_a_capacity_provider() {
    let cluster = Cluster::start(Home::without_docker(), &["server"]);
    let flags = ["--server", &cluster.url(), "--token", &cluster.token(), "--capacity-provider", "shelf"];
    let script =
        cluster.home.ok(&[&["bootstrap", "render", "--os", "linux", "--skip", "guard"], &flags[..]].concat());
    let config = script.split("STOWLINE_CONFIG").nth(1).unwrap().trim_start_matches('\'');
    let config = cluster.home.file("agent.toml", config);
    let _agent = cluster.home.agent(&cluster.url(), "node", &["--config", &config]);
    assert_eq!(
        cluster.instance(&cluster.wait_until_connected("node", true))["capacityProviderName"],
        "shelf"
    );
}
