//! Placement rates on a mixed fleet: `cargo bench -p stowline-placement [-- NODES]`.
//!
//! Each figure is the best of several rounds by the wall clock, which discounts other work on the machine.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fastrand::Rng;
use stowline_model::attribute::{
    AVAILABILITY_ZONE, Attributes, CPU_ARCHITECTURE, INSTANCE_TYPE, OS_FAMILY, OS_TYPE, capability,
};
use stowline_model::id::InstanceId;
use stowline_model::platform::{LINUX_FAMILY, OsType, WINDOWS_FAMILIES};
use stowline_model::resources::{Capacity, CpuUnits, Demand, HostPort, Mebibytes, Protocol};
use stowline_model::rules::{Rules, Strategy};
use stowline_placement::{Fleet, Node, Request};

const ROUNDS: usize = 7;
const TASKS_PER_NODE: u32 = 50;
const BATCH: u32 = 100;
const CONSTRAINT: &str = r"attribute:ecs.instance-type =~ [mc]7i\..* and attribute:stage != test";

fn node(number: u32, rng: &mut Rng) -> Node {
    let (os, family) = match rng.u8(..5) {
        0 => (OsType::Windows, WINDOWS_FAMILIES[rng.usize(..WINDOWS_FAMILIES.len())]),
        _ => (OsType::Linux, LINUX_FAMILY),
    };
    let size = rng.u32(1..=4);
    let facts = [
        (OS_TYPE, os.as_str().to_owned()),
        (OS_FAMILY, family.to_owned()),
        (CPU_ARCHITECTURE, "x86_64".to_owned()),
        (AVAILABILITY_ZONE, format!("zone-{}", rng.u8(..3))),
        (INSTANCE_TYPE, format!("{}7i.{size}xlarge", ["m", "c", "m", "r"][rng.usize(..4)])),
        ("stage", if rng.u8(..10) == 0 { "test" } else { "prod" }.to_owned()),
        ("rack", (number / 40).to_string()),
        ("serial", format!("sn-{number}")),
    ];
    let mut attributes: Attributes = facts.map(|(name, value)| (name.to_owned(), Some(value))).into();
    attributes.extend(
        (1..30).map(capability::docker_api).chain([capability::DOCKER.to_owned()]).map(|name| (name, None)),
    );
    Node {
        host_name: format!("node-{number}"),
        agent_version: "1.0.0".to_owned(),
        capacity: Capacity {
            cpu: CpuUnits(size * 16_384),
            memory: Mebibytes(size * 32_768),
            reserved_ports: os.reserved_tcp_ports().iter().map(|&number| tcp(number)).collect(),
            dynamic_ports: 16_384,
            dynamic_range: None,
            gpus: Vec::new(),
        },
        attributes,
        connected: true,
        ..Node::default()
    }
}

fn tcp(number: u16) -> HostPort {
    HostPort { protocol: Protocol::Tcp, number }
}

fn demand(memory: u32) -> Demand {
    Demand { cpu: CpuUnits(128), memory: Mebibytes(memory), ..Demand::default() }
}

fn rules(strategies: &[Strategy]) -> Rules {
    Rules {
        required_attributes: vec![capability::DOCKER.to_owned(), capability::docker_api(18)],
        member_of: vec![CONSTRAINT.to_owned()],
        strategies: strategies.to_vec(),
        ..Rules::default()
    }
}

fn request(demand: Demand, group: &str, rules: &Rules) -> Request {
    Request::new(demand, group, rules).expect("the constraint is valid")
}

fn best(mut round: impl FnMut() -> Duration) -> Duration {
    (0..ROUNDS).map(|_| round()).min().unwrap_or_default()
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    black_box(work());
    start.elapsed()
}

/// Places `calls` batches. Each call compiles a request for a new group, as the launch of a service does.
fn launch(fleet: &mut Fleet, name: &str, calls: u32, batch: u32, demand: &Demand, rules: &Rules) {
    let mut rng = Rng::with_seed(1);
    for call in 0..calls {
        let request = request(demand.clone(), &format!("service:{name}-{call}"), rules);
        assert_eq!(fleet.place(&request, batch, &mut rng).instances.len(), batch as usize, "{name}");
    }
}

fn print_rate(name: &str, tasks: u32, time: Duration) {
    println!("{name:52} {:>9.0} tasks/s", f64::from(tasks) / time.as_secs_f64());
}

fn print_time(name: &str, time: Duration) {
    println!("{name:52} {:>9.2} ms", time.as_secs_f64() * 1000.0);
}

fn resident_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}

fn main() {
    let nodes: u32 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(10_000).max(1000);
    let tasks = nodes * TASKS_PER_NODE;
    println!("{nodes} nodes, best of {ROUNDS} rounds, memberOf `{CONSTRAINT}`");

    let start = resident_kibibytes();
    let (mut empty, mut rng) = (Fleet::default(), Rng::with_seed(1));
    (0..nodes)
        .for_each(|number| empty.upsert(InstanceId::new(number.into(), rng.u64(..)), node(number, &mut rng)));
    let with_nodes = resident_kibibytes();
    let mut full = empty.clone();
    let with_copy = resident_kibibytes();
    let fill = |fleet: &mut Fleet| launch(fleet, "fill", tasks / BATCH, BATCH, &demand(256), &rules(&[]));
    fill(&mut full);
    if let [Some(start), Some(with_nodes), Some(with_copy), Some(with_tasks)] =
        [start, with_nodes, with_copy, resident_kibibytes()]
    {
        let each =
            |before: u64, after: u64, count: u32| after.saturating_sub(before) * 1024 / u64::from(count);
        println!(
            "memory: {} bytes a node, {} bytes a task",
            each(start, with_nodes, nodes),
            each(with_copy, with_tasks, tasks)
        );
    }

    let on_copy = |fleet: &Fleet, work: &dyn Fn(&mut Fleet)| {
        best(|| {
            let mut fleet = fleet.clone();
            timed(|| work(&mut fleet))
        })
    };
    print_rate(
        &format!("spread, batches of {BATCH}, from 0 to {tasks} tasks"),
        tasks,
        on_copy(&empty, &fill),
    );

    println!("with those tasks in place:");
    let spread_over = |name: &str| rules(&[Strategy::SpreadAttribute(name.to_owned())]);
    let calls = nodes / 50;
    for (name, rules) in [
        ("spread", rules(&[])),
        ("binpack", rules(&[Strategy::BinpackMemory])),
        ("random", rules(&[Strategy::Random])),
        ("distinctInstance", Rules { distinct_instance: true, ..rules(&[]) }),
        ("spread over racks of 40", spread_over("rack")),
        ("spread over a unique attribute", spread_over("serial")),
    ] {
        let time = on_copy(&full, &|fleet| launch(fleet, name, calls, BATCH, &demand(256), &rules));
        print_rate(&format!("{name}, batches of {BATCH}"), calls * BATCH, time);
    }
    let with_port = Demand { ports: [tcp(80)].into(), ..demand(256) };
    let time = on_copy(&full, &|fleet| launch(fleet, "port", nodes / 400, BATCH, &with_port, &rules(&[])));
    print_rate(&format!("spread with a static port, batches of {BATCH}"), nodes / 400 * BATCH, time);
    let time = on_copy(&full, &|fleet| launch(fleet, "single", 1000, 1, &demand(256), &rules(&[])));
    print_rate("spread, one task a request", 1000, time);

    let (small, huge) =
        (request(demand(256), "new", &rules(&[])), request(demand(1 << 20), "new", &rules(&[])));
    for (name, request, count, fits) in [
        ("explain 100 copies that fit", &small, 100, true),
        ("explain a task that does not fit", &huge, 1, false),
        ("explain more copies than fit", &small, u32::MAX, false),
    ] {
        print_time(name, best(|| timed(|| assert_eq!(full.explain(request, count).fits(), fits))));
    }
    let refuse = || timed(|| assert_eq!(full.place(&huge, 1, &mut rng).failures.len(), 10));
    print_time("refuse a task, with 10 failures", best(refuse));
}
