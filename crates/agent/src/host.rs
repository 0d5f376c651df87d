//! What the operating system says about this machine. No network is asked.

use std::fs;
use std::num::NonZero;
use std::time::SystemTime;

use stowline_model::platform::OsType;
use stowline_model::resources::{Mebibytes, PortRange};
use stowline_model::time::Timestamp;

use crate::Error;

pub(crate) const OS: OsType = if cfg!(windows) { OsType::Windows } else { OsType::Linux };

#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub(crate) os: OsType,
    /// The value of `ecs.os-type-detailed`, where the system tells.
    pub(crate) release: Option<String>,
    pub(crate) architecture: &'static str,
    pub(crate) name: String,
    pub(crate) processors: u32,
    pub(crate) memory: Option<Mebibytes>,
}

impl Host {
    pub(crate) fn read() -> Self {
        let name = read("/proc/sys/kernel/hostname").or_else(|| std::env::var("COMPUTERNAME").ok());
        let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            os: OS,
            release: read("/etc/os-release").as_deref().and_then(release),
            architecture: match std::env::consts::ARCH {
                "aarch64" => "arm64",
                "x86" => "i386",
                other => other,
            },
            name: name.map_or_else(|| "localhost".to_owned(), |name| name.trim().to_owned()),
            processors: processors.try_into().unwrap_or(u32::MAX),
            memory: read("/proc/meminfo").as_deref().and_then(total_memory),
        }
    }
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Twice as many hex digits as `BYTES`, from the system's secure source.
pub(crate) fn random_hex<const BYTES: usize>() -> Result<String, Error> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| Error::Internal(format!("no random numbers ({error})")))?;
    Ok(hex::encode(bytes))
}

pub(crate) fn ephemeral_ports() -> Option<PortRange> {
    let text = read("/proc/sys/net/ipv4/ip_local_port_range")?;
    let mut ends = text.split_whitespace().map(|end| end.parse().ok());
    Some(PortRange { first: ends.next()??, last: ends.next()?? })
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(path).ok()
}

fn release(os_release: &str) -> Option<String> {
    let field = |key: &str| {
        let value = os_release.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim().trim_matches(['"', '\'']))
    };
    Some(format!("{}_{}", field("ID=")?, field("VERSION_ID=")?))
}

fn total_memory(meminfo: &str) -> Option<Mebibytes> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    (kibibytes / 1024).try_into().ok().map(Mebibytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_needs_both_an_id_and_a_version() {
        assert_eq!(release("VERSION_ID=\"12\"\nID_LIKE=x\nID=debian\n").as_deref(), Some("debian_12"));
        assert_eq!(release("ID=arch\n"), None);
    }

    #[test]
    fn memory_is_rounded_down_to_mebibytes() {
        assert_eq!(total_memory("MemFree: 1 kB\nMemTotal:   2098175 kB\n"), Some(Mebibytes(2048)));
        assert_eq!(total_memory("MemTotal: many kB\n"), None);
    }
}
