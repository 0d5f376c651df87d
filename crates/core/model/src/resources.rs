//! What nodes offer and tasks take.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::is_default;

/// 1,024 units are one processor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CpuUnits(pub u32);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Mebibytes(pub u32);

impl Mebibytes {
    pub const fn bytes(self) -> i64 {
        (self.0 as i64) << 20
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub protocol: Protocol,
    pub number: u16,
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// Both ends are included. A single port has `first == last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub const fn single(port: u16) -> Self {
        Self { first: port, last: port }
    }

    pub const fn contains(self, port: u16) -> bool {
        self.first <= port && port <= self.last
    }

    pub const fn count(self) -> u32 {
        (self.last as u32 + 1).saturating_sub(self.first as u32)
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

/// `Capacity` is what a node offers to tasks when it is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub cpu: CpuUnits,
    pub memory: Mebibytes,
    /// The node has the GPUs with these device ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// `reserved_ports` holds ports that no task may ask for.
    #[serde(default)]
    pub reserved_ports: BTreeSet<HostPort>,
    /// `dynamic_ports` is how many host ports of each protocol the node can hand out by itself.
    pub dynamic_ports: u32,
    /// The dynamic ports come from this range, if it is known. A port in it that a task names is one fewer to hand out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dynamic_range: Option<PortRange>,
}

/// `Demand` is what one task takes from its node, from placement until it has stopped.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    pub cpu: CpuUnits,
    pub memory: Mebibytes,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: u32,
    /// `ports` holds host ports named by the task.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ports: BTreeSet<HostPort>,
    /// `dynamic_tcp_ports` says how many host ports the node is left to choose; a port range counts in full.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dynamic_tcp_ports: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dynamic_udp_ports: u32,
}
