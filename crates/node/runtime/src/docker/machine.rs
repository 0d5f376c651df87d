//! What the engine says of the machine that it runs on.

use std::net::{Ipv4Addr, UdpSocket};

use bollard::models::{IpamConfig, SystemInfo, SystemInfoCgroupDriverEnum, SystemInfoCgroupVersionEnum};
use stowline_model::platform::OsType;
use stowline_model::spec::NetworkMode;

use super::Docker;
use super::client::Client;
use crate::cgroup::Driver;
use crate::{Context, Error};

pub(super) struct Machine {
    pub(super) processors: u32,
    pub(super) log_driver: String,
    /// How the engine's cgroups are managed, if it has any.
    pub(super) driver: Option<Driver>,
    /// Whether the engine runs on the agent's kernel, so that a socket file can join the two.
    pub(super) is_here: bool,
    /// Why the engine's bridge and host network are not on the agent's machine, if they are not.
    other_network: Option<&'static str>,
    /// Why the engine's cgroups are not those that the agent sees, if they are not.
    pub(super) other_cgroups: Option<&'static str>,
}

impl Machine {
    pub(super) fn here(info: &SystemInfo, os: OsType, client: &Client) -> Self {
        let kernel = |name: &str| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
        Self::read(info, os, client.is_local(), kernel)
    }

    /// `is_local` says that the engine is reached by a socket file or a pipe, and `kernel` looks up one of
    /// this machine's `kernel.*` settings.
    fn read(info: &SystemInfo, os: OsType, is_local: bool, kernel: impl Fn(&str) -> Option<String>) -> Self {
        let is_ours =
            |name, theirs: &Option<String>| kernel(name).as_deref().map(str::trim) == theirs.as_deref();
        let has_our_name = is_ours("hostname", &info.name);
        let is_here = match os {
            // Docker Desktop shares its kernel with WSL.
            OsType::Linux => {
                is_ours("osrelease", &info.kernel_version)
                    && (has_our_name || (is_local && info.name.as_deref() != Some("docker-desktop")))
            }
            OsType::Windows => is_local,
        };
        let is_rootless = info.security_options.iter().flatten().any(|option| option == "name=rootless");
        let other_network = is_rootless
            .then_some("the engine is rootless")
            .or((!is_here).then_some("the engine runs on another machine, or in a virtual one"));
        let driver = match (&info.cgroup_driver, &info.cgroup_version) {
            (Some(SystemInfoCgroupDriverEnum::SYSTEMD), _) => Some(Driver::Systemd),
            (Some(SystemInfoCgroupDriverEnum::CGROUPFS), Some(SystemInfoCgroupVersionEnum::_2)) => {
                Some(Driver::V2)
            }
            (Some(SystemInfoCgroupDriverEnum::CGROUPFS), _) => Some(Driver::V1),
            _ => None,
        };
        Self {
            processors: info.ncpu.and_then(|count| count.try_into().ok()).unwrap_or(1),
            log_driver: info.logging_driver.clone().unwrap_or_default(),
            driver,
            is_here,
            other_network,
            other_cgroups: other_network.or((!has_our_name).then_some("the agent runs in a container")),
        }
    }
}

impl Docker {
    pub(super) async fn machine(&self) -> Result<&Machine, Error> {
        let ask = async || {
            let connection = self.client.connection().await?;
            let info = self.client.call(connection.api.info()).await?;
            Ok(Machine::here(&info, connection.engine.os, &self.client))
        };
        self.machine.get_or_try_init(ask).await
    }

    /// Returns the IPv4 address on which the engine publishes ports, which its operator may have narrowed
    /// with `--ip`.
    pub(super) async fn default_host_address(&self) -> Result<String, Error> {
        let api = self.client.connection().await?.api;
        let bridge = super::optional(self.client.call(api.inspect_network("bridge", None)).await)?;
        let set =
            bridge.and_then(|network| network.options?.remove("com.docker.network.bridge.host_binding_ipv4"));
        Ok(set.unwrap_or_else(|| Ipv4Addr::UNSPECIFIED.to_string()))
    }

    pub(super) async fn address_seen_from(&self, context: &Context) -> Result<Option<Ipv4Addr>, Error> {
        let on_host = match context.spec.network_mode {
            _ if context.container()?.docker.disable_networking => return Ok(None),
            NetworkMode::None => return Ok(None),
            NetworkMode::Host => true,
            NetworkMode::Bridge | NetworkMode::Awsvpc => false,
        };
        if let Some(why) = self.machine().await?.other_network {
            return Err(Error::Unsupported(why.to_owned()));
        }
        if on_host {
            return Ok(Some(Ipv4Addr::LOCALHOST));
        }
        // An engine that is given another subnet takes the old address off the machine.
        let known = *self.gateway.lock();
        if known.is_some_and(|address| UdpSocket::bind((address, 0)).is_ok()) {
            return Ok(known);
        }
        let connection = self.client.connection().await?;
        let name = match connection.engine.os {
            OsType::Linux => "bridge",
            OsType::Windows => "nat",
        };
        let network = super::optional(self.client.call(connection.api.inspect_network(name, None)).await)?;
        let found = network.and_then(|network| network.ipam?.config?.iter().find_map(gateway));
        *self.gateway.lock() = found;
        found.map(Some).ok_or_else(|| Error::Unsupported(format!("the engine has no IPv4 network {name}")))
    }
}

/// An engine that has just made its bridge names no gateway, and takes the subnet's first address.
fn gateway(pool: &IpamConfig) -> Option<Ipv4Addr> {
    pool.gateway.as_ref().and_then(|text| text.parse().ok()).or_else(|| {
        let subnet: Ipv4Addr = pool.subnet.as_ref()?.split('/').next()?.parse().ok()?;
        subnet.to_bits().checked_add(1).map(Ipv4Addr::from_bits)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_rootful_engine_on_this_kernel_shares_the_agents_machine() {
        let kernel = |name: &str| Some(if name == "hostname" { "box\n" } else { "6.1\n" }.to_owned());
        for (name, is_local, option, driver, version, expected) in [
            ("box", false, "name=seccomp", "cgroupfs", "1", (Some(Driver::V1), true, true)),
            ("outer", true, "name=cgroupns", "cgroupfs", "2", (Some(Driver::V2), true, false)),
            ("box", true, "name=rootless", "systemd", "2", (Some(Driver::Systemd), false, false)),
            ("far", false, "", "systemd", "1", (Some(Driver::Systemd), false, false)),
            ("docker-desktop", true, "", "none", "2", (None, false, false)),
        ] {
            let info = json!({
                "Name": name, "KernelVersion": "6.1", "SecurityOptions": [option],
                "CgroupDriver": driver, "CgroupVersion": version,
            });
            let machine = Machine::read(&from_value(info).unwrap(), OsType::Linux, is_local, kernel);
            let found = (machine.driver, machine.other_network.is_none(), machine.other_cgroups.is_none());
            assert_eq!(found, expected, "{name} {option}");
        }
    }

    #[test]
    fn the_gateway_is_the_named_one_or_the_first_address() {
        let of = |pool| gateway(&from_value(pool).unwrap()).map(|address| address.to_string());
        assert_eq!(of(json!({"Subnet": "10.1.0.0/16", "Gateway": "10.1.0.9"})).unwrap(), "10.1.0.9");
        assert_eq!(of(json!({"Subnet": "10.1.0.0/16"})).unwrap(), "10.1.0.1");
        assert_eq!(of(json!({"Subnet": "fd00::/64", "Gateway": "fd00::1"})), None);
    }
}
