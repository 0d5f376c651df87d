//! Random nodes and jobs, from domains small enough that they often collide.

use fastrand::Rng;
use stowline_model::attribute::{AVAILABILITY_ZONE, CPU_ARCHITECTURE, capability};
use stowline_model::resources::{CpuUnits, Demand, Mebibytes};
use stowline_model::rules::{Rules, Strategy};
use stowline_model::time::Timestamp;
use stowline_placement::Node;

use crate::reference::Job;
use crate::{tcp, udp};

const FAMILIES: [&str; 4] = ["LINUX", "LINUX", "WINDOWS_SERVER_2019_FULL", "WINDOWS_SERVER_2022_CORE"];
const TESTS: [&str; 27] = [
    "attribute:rack == 1",
    "attribute:rack != 2",
    "attribute:rack >= 2",
    "attribute:rack in [1, 10, 77]",
    "attribute:rack !in [2, 10]",
    "attribute:rack exists",
    "attribute:rack !exists",
    "attribute:absent !exists",
    "attribute:ecs.availability-zone =~ [ab]",
    "attribute:ecs.availability-zone !~ a",
    "attribute:ecs.os-type == windows",
    "attribute:ecs.os-type exists",
    "attribute:ecs.os-family != windows_server_2019_full",
    "task:group == a",
    "task:group != a",
    "task:group in [b, c]",
    "task:group !~ [ab]",
    "task:group exists",
    "runningTasksCount < 3",
    "runningTasksCount <= 1",
    "runningTasksCount != 2",
    "runningTasksCount > 0",
    "agentConnected == true",
    "agentConnected !in [true]",
    "agentVersion > 1.9",
    "ec2InstanceId != host-1",
    "registeredAt >= 1970-01-02",
];

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn sometimes<T: Clone>(rng: &mut Rng, one_in: u8, choices: &[T]) -> Option<T> {
    (rng.u8(..one_in) == 0).then(|| pick(rng, choices))
}

pub(crate) fn node(rng: &mut Rng) -> Node {
    let mut attributes = vec![(CPU_ARCHITECTURE, pick(rng, &["x86_64", "x86_64", "arm64"]))];
    for (name, values) in [
        (AVAILABILITY_ZONE, &["a", "b", "c"][..]),
        ("rack", &["1", "2", "10", ""]),
        (capability::DOCKER, &[""]),
    ] {
        attributes.extend((rng.u8(..6) > 0).then(|| (name, pick(rng, values))));
    }
    let mut node = crate::node(pick(rng, &FAMILIES), &attributes);
    node.capacity.cpu = CpuUnits(pick(rng, &[512, 1024, 2048]));
    node.capacity.memory = Mebibytes(pick(rng, &[512, 1024, 1536, 4096]));
    node.capacity.gpus = (0..rng.u8(..3)).map(|gpu| gpu.to_string()).collect();
    node.capacity.dynamic_ports = pick(rng, &[2, 10]);
    if rng.u8(..12) == 0 {
        node.capacity.reserved_ports = (1000..1099).map(tcp).collect();
    }
    Node {
        host_name: format!("host-{}", rng.u8(..5)),
        agent_version: pick(rng, &["1.9.0", "1.10.0", "dev"]).to_owned(),
        registered_at: Timestamp(rng.i64(0..4) * 86_400_000),
        connected: rng.u8(..10) > 0,
        draining: rng.u8(..12) == 0,
        ..node
    }
}

pub(crate) fn expression(rng: &mut Rng, depth: u8) -> String {
    let operand = |rng: &mut Rng| expression(rng, depth - 1);
    match rng.u8(if depth == 0 { 4..5 } else { 0..7 }) {
        0 => format!("not({})", operand(rng)),
        1 => format!("({} and {})", operand(rng), operand(rng)),
        2 | 3 => format!("({} or {})", operand(rng), operand(rng)),
        _ => pick(rng, &TESTS).to_owned(),
    }
}

pub(crate) fn job(rng: &mut Rng) -> Job {
    let demand = Demand {
        cpu: CpuUnits(pick(rng, &[0, 128, 256, 1024])),
        memory: Mebibytes(pick(rng, &[0, 128, 512, 1024])),
        gpus: sometimes(rng, 8, &[1, 2]).unwrap_or(0),
        ports: (0..2)
            .filter_map(|_| sometimes(rng, 6, &[tcp(80), tcp(443), tcp(53), udp(53), udp(80)]))
            .collect(),
        dynamic_tcp_ports: sometimes(rng, 6, &[1, 3]).unwrap_or(0),
        dynamic_udp_ports: sometimes(rng, 8, &[1, 3]).unwrap_or(0),
    };
    let strategies = [
        Strategy::Random,
        Strategy::SpreadInstances,
        Strategy::BinpackCpu,
        Strategy::BinpackMemory,
        Strategy::SpreadAttribute(AVAILABILITY_ZONE.to_owned()),
        Strategy::SpreadAttribute("rack".to_owned()),
        Strategy::SpreadAttribute(pick(rng, &[CPU_ARCHITECTURE, "absent"]).to_owned()),
    ];
    let rules = Rules {
        required_attributes: sometimes(rng, 3, &[capability::DOCKER.to_owned()]).into_iter().collect(),
        os_family: sometimes(rng, 6, &FAMILIES).map(str::to_owned),
        cpu_architecture: sometimes(rng, 8, &["x86_64", "arm64"]).map(str::to_owned),
        member_of: (0..rng.u8(..3)).map(|_| expression(rng, 2)).collect(),
        distinct_instance: rng.u8(..6) == 0,
        strategies: (0..rng.u8(..=5)).map(|_| pick(rng, &strategies)).collect(),
    };
    Job::new(demand, pick(rng, &["a", "b", "c"]), rules)
}
