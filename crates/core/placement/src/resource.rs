//! The resources that are counted, as opposed to named ports.

use stowline_model::resources::{Capacity, Demand, Protocol};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Cpu,
    Memory,
    Gpus,
    /// A node with GPUs has one whole set, which is gone as soon as a task takes any of them.
    GpuSet,
    DynamicTcpPorts,
    DynamicUdpPorts,
}

impl Resource {
    /// Every resource, in the order of the discriminants, which index the fleet's columns.
    pub(crate) const ALL: [Self; 6] =
        [Self::Cpu, Self::Memory, Self::Gpus, Self::GpuSet, Self::DynamicTcpPorts, Self::DynamicUdpPorts];

    pub(crate) fn dynamic_ports(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self::DynamicTcpPorts,
            Protocol::Udp => Self::DynamicUdpPorts,
        }
    }

    pub(crate) fn offered(self, capacity: &Capacity) -> u32 {
        match self {
            Self::Cpu => capacity.cpu.0,
            Self::Memory => capacity.memory.0,
            Self::Gpus => capacity.gpus.len().try_into().unwrap_or(u32::MAX),
            Self::GpuSet => (!capacity.gpus.is_empty()).into(),
            Self::DynamicTcpPorts | Self::DynamicUdpPorts => capacity.dynamic_ports,
        }
    }

    pub(crate) fn needed(self, demand: &Demand) -> u32 {
        match self {
            Self::Cpu => demand.cpu.0,
            Self::Memory => demand.memory.0,
            Self::Gpus => demand.gpus,
            Self::GpuSet => (demand.gpus > 0).into(),
            Self::DynamicTcpPorts => demand.dynamic_tcp_ports,
            Self::DynamicUdpPorts => demand.dynamic_udp_ports,
        }
    }
}
