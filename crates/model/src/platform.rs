//! Operating systems as data, so that Windows behaviour can be tested anywhere.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OsType {
    Linux,
    Windows,
}

pub const LINUX_FAMILY: &str = "LINUX";

/// The Windows families that `runtimePlatform` can name. Nodes may advertise other pairings of
/// release and edition, or plain `windows` when their build is unknown.
pub const WINDOWS_FAMILIES: [&str; 9] = [
    "WINDOWS_SERVER_2016_FULL",
    "WINDOWS_SERVER_2019_FULL",
    "WINDOWS_SERVER_2019_CORE",
    "WINDOWS_SERVER_2004_CORE",
    "WINDOWS_SERVER_20H2_CORE",
    "WINDOWS_SERVER_2022_FULL",
    "WINDOWS_SERVER_2022_CORE",
    "WINDOWS_SERVER_2025_FULL",
    "WINDOWS_SERVER_2025_CORE",
];

impl OsType {
    /// The value of `ecs.os-type`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Windows => "windows",
        }
    }

    /// The system that a value of `ecs.os-family` belongs to.
    pub fn of_family(family: &str) -> Option<Self> {
        let family = family.to_ascii_uppercase();
        if family == LINUX_FAMILY {
            Some(Self::Linux)
        } else {
            family.starts_with("WINDOWS").then_some(Self::Windows)
        }
    }

    /// TCP ports that tasks may not bind unless the node says otherwise.
    pub const fn reserved_tcp_ports(self) -> &'static [u16] {
        match self {
            Self::Linux => &[22, 2375, 2376, 51678, 51679],
            Self::Windows => &[53, 135, 139, 445, 2375, 2376, 3389, 5985, 5986, 51678, 51679],
        }
    }
}
