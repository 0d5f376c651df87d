//! Placement, through its public API.

#![allow(clippy::unwrap_used)]

mod agreement;
mod explanations;
mod platforms;
mod reference;
mod resources;
mod scenario;
mod strategies;

use fastrand::Rng;
use stowline_model::attribute::{CPU_ARCHITECTURE, OS_FAMILY, OS_TYPE};
use stowline_model::id::InstanceId;
use stowline_model::platform::OsType;
use stowline_model::resources::{Capacity, CpuUnits, Demand, HostPort, Mebibytes, Protocol};
use stowline_model::rules::Rules;
use stowline_placement::{Fleet, Node, Request};

const GROUP: &str = "family:web";

fn id(number: u64) -> InstanceId {
    InstanceId::new(number, 0)
}

fn tcp(number: u16) -> HostPort {
    HostPort { protocol: Protocol::Tcp, number }
}

fn udp(number: u16) -> HostPort {
    HostPort { protocol: Protocol::Udp, number }
}

/// Returns a node with two processors and 4 GiB. An empty value makes a valueless attribute.
fn node(family: &str, attributes: &[(&str, &str)]) -> Node {
    let os = OsType::of_family(family).unwrap();
    let built_in = [(OS_TYPE, os.as_str()), (OS_FAMILY, family), (CPU_ARCHITECTURE, "x86_64")];
    let attribute =
        |&(name, value): &(&str, &str)| (name.to_owned(), (!value.is_empty()).then(|| value.to_owned()));
    Node {
        capacity: Capacity {
            cpu: CpuUnits(2048),
            memory: Mebibytes(4096),
            gpus: Vec::new(),
            reserved_ports: os.reserved_tcp_ports().iter().copied().map(tcp).collect(),
            dynamic_ports: 100,
            dynamic_range: None,
        },
        attributes: built_in.iter().chain(attributes).map(attribute).collect(),
        connected: true,
        ..Node::default()
    }
}

fn linux() -> Node {
    node("LINUX", &[])
}

/// Numbers the nodes from 0, and names them `node-0` and so on.
fn fleet(nodes: impl IntoIterator<Item = Node>) -> Fleet {
    let mut fleet = Fleet::default();
    for (number, node) in (0..).zip(nodes) {
        fleet.upsert(id(number), Node { host_name: format!("node-{number}"), ..node });
    }
    fleet
}

fn memory(mebibytes: u32) -> Demand {
    Demand { memory: Mebibytes(mebibytes), ..Demand::default() }
}

fn member_of(expressions: &[&str]) -> Rules {
    Rules { member_of: expressions.iter().map(|&source| source.to_owned()).collect(), ..Rules::default() }
}

fn request(demand: Demand, rules: &Rules) -> Request {
    Request::new(demand, GROUP, rules).unwrap()
}

/// Returns the numbers of the nodes chosen, and the failure reasons.
fn place(fleet: &mut Fleet, request: &Request, count: u32) -> (Vec<u64>, Vec<&'static str>) {
    let placement = fleet.place(request, count, &mut Rng::with_seed(0));
    let numbers = placement.instances.iter().map(|id| id.sequence()).collect();
    (numbers, placement.failures.iter().map(|failure| failure.reason).collect())
}
