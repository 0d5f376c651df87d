//! Reservations, ports and their limits.

use stowline_model::resources::{Capacity, CpuUnits, Demand, HostPort, Mebibytes, PortRange, Protocol};
use stowline_model::rules::Rules;
use stowline_model::spec::ALL_GPUS;
use stowline_placement::{Fleet, Node, reason};

use crate::{GROUP, fleet, id, linux, memory, place, request, tcp, udp};

/// Returns the reason for which a fleet of one node refuses one more task, or `None` if it is placed.
fn refusal(fleet: &mut Fleet, demand: Demand) -> Option<&'static str> {
    place(fleet, &request(demand, &Rules::default()), 1).1.pop()
}

fn ports(ports: impl IntoIterator<Item = HostPort>) -> Demand {
    Demand { ports: ports.into_iter().collect(), ..Demand::default() }
}

#[test]
fn resources_are_held_until_released_and_then_all_come_back() {
    let mut fleet = fleet([linux()]);
    let registered = fleet.remaining(id(0));
    let large = Demand { cpu: CpuUnits(512), ports: [tcp(80)].into(), ..memory(3840) };
    assert_eq!(refusal(&mut fleet, large.clone()), None);
    assert_eq!(refusal(&mut fleet, memory(512)), Some(reason::MEMORY));
    assert_eq!(refusal(&mut fleet, memory(256)), None);
    fleet.release(id(0), &large, GROUP);
    fleet.release(id(0), &memory(256), GROUP);
    assert_eq!(fleet.remaining(id(0)), registered);

    fleet.release(id(0), &large, GROUP);
    fleet.release(id(7), &large, GROUP);
    assert_eq!(fleet.remaining(id(0)), registered);
}

#[test]
fn reservations_outlive_a_shrinking_capacity() {
    let mut fleet = fleet([linux()]);
    fleet.reserve(id(0), &memory(3000), GROUP);
    fleet.upsert(
        id(0),
        Node { capacity: Capacity { memory: Mebibytes(1024), ..linux().capacity }, ..linux() },
    );
    assert_eq!(refusal(&mut fleet, memory(1)), Some(reason::MEMORY));
    fleet.upsert(id(0), linux());
    assert_eq!(fleet.remaining(id(0)).unwrap().memory, Mebibytes(1096));
}

#[test]
fn extreme_amounts_do_not_overflow() {
    let mut fleet =
        fleet([Node { capacity: Capacity { memory: Mebibytes(u32::MAX), ..linux().capacity }, ..linux() }]);
    assert_eq!(fleet.explain(&request(memory(1), &Rules::default()), u32::MAX).placed, u32::MAX);
    assert_eq!(place(&mut fleet, &request(memory(u32::MAX), &Rules::default()), u32::MAX).0, [0]);
    fleet.reserve(id(0), &memory(u32::MAX), GROUP);
    fleet.release(id(0), &memory(u32::MAX), GROUP);
    assert_eq!(refusal(&mut fleet, memory(1)), Some(reason::MEMORY));
}

#[test]
fn a_port_is_taken_once_for_each_protocol() {
    let mut fleet = fleet([linux()]);
    assert_eq!(refusal(&mut fleet, ports([tcp(22)])), Some(reason::PORTS));
    for (port, reason) in [(tcp(53), reason::PORTS), (udp(53), reason::UDP_PORTS)] {
        assert_eq!([(); 2].map(|()| refusal(&mut fleet, ports([port]))), [None, Some(reason)]);
    }
}

#[test]
fn an_instance_holds_at_most_100_named_ports_its_own_included() {
    let mut fleet = fleet([linux()]);
    assert_eq!(refusal(&mut fleet, ports((1000..1096).map(tcp))), Some(reason::PORTS));
    assert_eq!(refusal(&mut fleet, ports((1000..1095).map(tcp))), None);
    assert_eq!(refusal(&mut fleet, ports([udp(1)])), Some(reason::UDP_PORTS));
    assert_eq!(refusal(&mut fleet, Demand { dynamic_tcp_ports: 50, ..Demand::default() }), None);
}

#[test]
fn each_protocol_has_its_own_dynamic_pool() {
    let mut fleet = fleet([linux()]);
    for (demand, reason) in [
        (Demand { dynamic_tcp_ports: 60, ..Demand::default() }, reason::PORTS),
        (Demand { dynamic_udp_ports: 60, ..Demand::default() }, reason::UDP_PORTS),
    ] {
        assert_eq!([(); 2].map(|()| refusal(&mut fleet, demand.clone())), [None, Some(reason)]);
    }
}

#[test]
fn starting_on_an_unknown_or_draining_instance_is_refused() {
    let (mut fleet, request) =
        (fleet([Node { draining: true, ..linux() }]), request(memory(1), &Rules::default()));
    assert_eq!(fleet.place_on(id(0), &request).unwrap_err().reason, reason::DRAINING);
    assert_eq!(fleet.place_on(id(1), &request).unwrap_err().reason, reason::MISSING);
    assert_eq!(fleet.verdict(id(1), &request), None);
}

#[test]
fn all_gpus_means_every_one_of_a_node_whose_gpus_are_all_free() {
    let with_gpus = |count: u32| {
        let mut node = linux();
        node.capacity.gpus = (0..count).map(|gpu| gpu.to_string()).collect();
        node
    };
    let gpus = |gpus| Demand { gpus, ..Demand::default() };
    let mut fleet = fleet([0, 2, 4].map(with_gpus));
    fleet.reserve(id(2), &gpus(1), GROUP);
    let (placed, reasons) = place(&mut fleet, &request(gpus(ALL_GPUS), &Rules::default()), 3);
    assert_eq!((placed, reasons.last()), (vec![1], Some(&reason::GPU)));
    assert_eq!(place(&mut fleet, &request(gpus(1), &Rules::default()), 9).0, [2, 2, 2]);

    fleet.release(id(1), &gpus(ALL_GPUS), GROUP);
    assert_eq!(fleet.remaining(id(1)).unwrap().gpus, 2);
    assert_eq!(refusal(&mut fleet, gpus(ALL_GPUS)), None);
}

#[test]
fn named_and_dynamic_ports_share_the_nodes_range() {
    let dynamic_range = Some(PortRange { first: 27450, last: 27452 });
    let capacity = Capacity { dynamic_ports: 3, dynamic_range, ..linux().capacity };
    let mut fleet = fleet([Node { capacity, ..linux() }]);
    let (dynamic, picked) =
        (Demand { dynamic_tcp_ports: 1, ..Demand::default() }, [(Protocol::Tcp, PortRange::single(27450))]);
    assert_eq!(refusal(&mut fleet, dynamic.clone()), None);
    fleet.replace_picked_ports(id(0), &[], &picked);
    assert_eq!(refusal(&mut fleet, ports([tcp(27450)])), Some(reason::PORTS));
    assert_eq!(refusal(&mut fleet, ports([tcp(27451), udp(27450)])), None);
    assert_eq!(refusal(&mut fleet, dynamic.clone()), None);
    assert_eq!(refusal(&mut fleet, dynamic.clone()), Some(reason::PORTS));
    assert_eq!(
        refusal(&mut fleet, ports([tcp(27452)])),
        Some(reason::PORTS),
        "the node is about to choose it"
    );

    fleet.replace_picked_ports(id(0), &picked, &[]);
    fleet.release(id(0), &dynamic, GROUP);
    assert_eq!(refusal(&mut fleet, ports([tcp(27450)])), None);
}
