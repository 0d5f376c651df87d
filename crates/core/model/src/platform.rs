//! Operating systems as data, so that Windows behaviour can be tested anywhere.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OsType {
    Linux,
    Windows,
}

pub const LINUX_FAMILY: &str = "LINUX";

/// `WINDOWS_FAMILIES` holds the Windows families that `runtimePlatform` can name. Nodes may advertise other pairings of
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

/// Returns the `ecs.os-family` of a Windows build whose registry gives this `InstallationType`. As on ECS, anything but
/// a known release of Windows Server is plain `windows`.
pub fn windows_family(build: u32, installation_type: Option<&str>) -> String {
    let release = match build {
        14393 => Some("2016"),
        17763 => Some("2019"),
        19041 => Some("2004"),
        19042 => Some("20H2"),
        20348 => Some("2022"),
        26100 => Some("2025"),
        _ => None,
    };
    match (release, installation_type) {
        (Some(release), Some("Server")) => format!("WINDOWS_SERVER_{release}_FULL"),
        (Some(release), Some("Server Core")) => format!("WINDOWS_SERVER_{release}_CORE"),
        _ => OsType::Windows.as_str().to_owned(),
    }
}

impl OsType {
    /// Returns the value of `ecs.os-type`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Windows => "windows",
        }
    }

    /// Returns the system that a value of `ecs.os-family` belongs to.
    pub fn of_family(family: &str) -> Option<Self> {
        let family = family.to_ascii_uppercase();
        if family == LINUX_FAMILY {
            Some(Self::Linux)
        } else {
            family.starts_with("WINDOWS").then_some(Self::Windows)
        }
    }

    /// Returns the TCP ports that tasks may not bind unless the node says otherwise.
    pub const fn reserved_tcp_ports(self) -> &'static [u16] {
        match self {
            Self::Linux => &[22, 2375, 2376, 51678, 51679],
            Self::Windows => &[53, 135, 139, 445, 2375, 2376, 3389, 5985, 5986, 51678, 51679],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_takes_a_known_build_and_a_server_installation() {
        for (build, installation_type, family) in [
            (14393, Some("Server"), "WINDOWS_SERVER_2016_FULL"),
            (14393, Some("Server Core"), "WINDOWS_SERVER_2016_CORE"),
            (17763, Some("Server"), "WINDOWS_SERVER_2019_FULL"),
            (19041, Some("Server Core"), "WINDOWS_SERVER_2004_CORE"),
            (19042, Some("Server Core"), "WINDOWS_SERVER_20H2_CORE"),
            (20348, Some("Server Core"), "WINDOWS_SERVER_2022_CORE"),
            (26100, Some("Server"), "WINDOWS_SERVER_2025_FULL"),
            (26100, Some("Client"), "windows"),
            (17763, Some("Nano Server"), "windows"),
            (17763, None, "windows"),
            (25398, Some("Server Core"), "windows"),
        ] {
            assert_eq!(windows_family(build, installation_type), family);
            assert_eq!(OsType::of_family(family), Some(OsType::Windows));
        }
    }
}
