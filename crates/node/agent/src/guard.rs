//! Keeps containers away from instance metadata, where the join token and the machine's role are.
//!
//! The rules are in an nftables table of this agent's own. A drop there is final whatever Docker's
//! chains say, and Docker leaves the table alone. They match all forwarded traffic, so no bridge can
//! be missed. The host's own traffic, and so that of host-network containers, is not forwarded.

use std::fmt::Write as _;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use stowline_model::platform::OsType;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::journal::Identity;
use crate::{Config, Error, files, host};

pub(crate) const METADATA_ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// This file exists while the table may, so that an agent that never had the guard never runs `nft`.
const RULES_FILE: &str = "guard.nft";
/// This file marks a node that joined when the guard was a default. The tasks of an older one may rely on the
/// machine's role, so an upgrade must not cut them off.
const DEFAULT_FILE: &str = "guard.default";
/// A service's PATH, or a user's, may lack the sbin directories.
const PROGRAMS: [&str; 3] = ["nft", "/usr/sbin/nft", "/sbin/nft"];
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const NFT_TIMEOUT: Duration = Duration::from_secs(20);

/// The mode says whether an agent keeps its containers from instance metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GuardMode {
    /// The firewall is left alone.
    Off,
    /// The guard is on where it can be, unless the node joined under a release that had no such default.
    Default,
    /// Nothing starts without the guard.
    Required,
}

pub(crate) struct Guard {
    table: String,
    rules: String,
    is_required: bool,
    /// The table as `nft` listed it when it was installed.
    listing: Mutex<Option<String>>,
}

fn table(agent_id: &str) -> String {
    format!("inet stowline_{agent_id}")
}

/// Adding first lets the deletion succeed when there is no table.
fn removal(table: &str) -> String {
    format!("add table {table}\ndelete table {table}\n")
}

/// The rules are one transaction, so there is no moment without them.
fn rules(table: &str, addresses: &[IpAddr]) -> String {
    let mut text = removal(table);
    let _ = writeln!(text, "add table {table}");
    let _ = writeln!(
        text,
        "add chain {table} metadata {{ type filter hook forward priority -10; policy accept; }}"
    );
    for address in addresses {
        let family = if address.is_ipv4() { "ip" } else { "ip6" };
        // On Google Compute Engine the metadata address is also the machine's resolver.
        for verdict in ["udp dport 53 accept", "tcp dport 53 accept", "drop"] {
            let _ = writeln!(text, "add rule {table} metadata {family} daddr {address} {verdict}");
        }
    }
    text
}

async fn nft(commands: &str) -> Result<String, String> {
    for program in PROGRAMS {
        let mut command = Command::new(program);
        command.arg(commands).env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
        let output = match timeout(NFT_TIMEOUT, command.output()).await.map_err(|_| "nft did not finish")? {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other.map_err(|error| format!("nft cannot be run ({error})"))?,
        };
        let stderr = String::from_utf8_lossy(&output.stderr);
        return if output.status.success() {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        } else if stderr.contains("not permitted") || stderr.contains("must be root") {
            Err("changing the firewall takes root or CAP_NET_ADMIN; run the agent with either".to_owned())
        } else {
            Err(format!("nft failed ({})", stderr.lines().next().unwrap_or("with no message")))
        };
    }
    Err("nft is not installed; install the package nftables".to_owned())
}

#[cfg(unix)]
fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

#[cfg(not(unix))]
fn is_root() -> bool {
    false
}

fn warn_of_absence(problem: &str) {
    tracing::warn!(
        "containers can reach this machine's instance metadata, if it has any: {problem}, or pass \
         --block-instance-metadata=false"
    );
}

impl Guard {
    /// Puts the firewall in the state that the settings ask for.
    pub(crate) async fn start(config: &Config, identity: &Identity) -> Result<Option<Arc<Self>>, Error> {
        let (data_dir, agent_id) = (&config.data_dir, &identity.agent_id);
        let mark = data_dir.join(DEFAULT_FILE);
        if identity.membership.is_none() && !mark.exists() {
            files::replace_durably(&mark, "")?;
        }
        let install =
            |is_required| Self::install(host::OS, data_dir, agent_id, &config.blocked_addresses, is_required);
        match config.guard {
            GuardMode::Required => return install(true).await.map(Some),
            GuardMode::Default if cfg!(target_os = "linux") && mark.exists() && is_root() => {
                return match install(false).await {
                    Err(Error::Guard(problem)) => {
                        warn_of_absence(&problem);
                        Ok(None)
                    }
                    installed => installed.map(Some),
                };
            }
            GuardMode::Default if cfg!(target_os = "linux") && mark.exists() => {
                warn_of_absence("only root changes the firewall unasked; run the agent as root");
            }
            GuardMode::Default | GuardMode::Off => {}
        }
        Self::remove(data_dir, agent_id).await;
        Ok(None)
    }

    async fn install(
        os: OsType,
        data_dir: &Path,
        agent_id: &str,
        addresses: &[IpAddr],
        is_required: bool,
    ) -> Result<Arc<Self>, Error> {
        match os {
            OsType::Linux => {}
            OsType::Windows => {
                return Err(Error::Guard("Windows has no way to filter its containers' traffic".into()));
            }
        }
        let (table, file) = (table(agent_id), data_dir.join(RULES_FILE));
        let guard = Self { rules: rules(&table, addresses), table, is_required, listing: Mutex::default() };
        let is_first = !file.exists();
        if std::fs::read_to_string(&file).ok().as_ref() != Some(&guard.rules) {
            files::replace_durably(&file, &guard.rules)?;
        }
        if let Err(problem) = guard.restore_rules().await {
            if is_first {
                let _ = std::fs::remove_file(&file);
            }
            return Err(Error::Guard(problem));
        }
        Ok(Arc::new(guard))
    }

    /// Removes the table that an earlier run with this directory left, if one did.
    pub(crate) async fn remove(data_dir: &Path, agent_id: &str) {
        let (table, file) = (table(agent_id), data_dir.join(RULES_FILE));
        if file.exists() {
            match nft(&removal(&table)).await {
                Ok(_) => drop(std::fs::remove_file(file)),
                Err(problem) => tracing::warn!("cannot remove the metadata guard's table {table}: {problem}"),
            }
        }
    }

    /// Checks the rules for a container that is about to start. Only a guard that was asked for can hold it back.
    pub(crate) async fn ensure(&self) -> Result<(), Error> {
        self.restore_rules()
            .await
            .or_else(|problem| if self.is_required { Err(Error::Guard(problem)) } else { Ok(()) })
    }

    /// Puts the rules back if anything has removed or changed them.
    async fn restore_rules(&self) -> Result<(), String> {
        let mut listing = self.listing.lock().await;
        let list = format!("list table {}", self.table);
        if listing.is_some() {
            if nft(&list).await.ok() == *listing {
                return Ok(());
            }
            tracing::debug!("the metadata guard's rules were changed, and are put back");
        }
        nft(&self.rules).await?;
        *listing = Some(nft(&list).await?);
        Ok(())
    }

    pub(crate) async fn maintain(self: Arc<Self>) {
        let mut last_failure = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            let failure = self.restore_rules().await.err();
            match failure.clone().filter(|_| failure != last_failure) {
                Some(problem) if self.is_required => {
                    tracing::error!("{} (no container starts until this is cured)", Error::Guard(problem));
                }
                Some(problem) => warn_of_absence(&problem),
                None => {}
            }
            last_failure = failure;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_drop_all_but_dns_to_both_metadata_addresses_on_every_interface() {
        let expected = "add table inet stowline_ab12
delete table inet stowline_ab12
add table inet stowline_ab12
add chain inet stowline_ab12 metadata { type filter hook forward priority -10; policy accept; }
add rule inet stowline_ab12 metadata ip daddr 169.254.169.254 udp dport 53 accept
add rule inet stowline_ab12 metadata ip daddr 169.254.169.254 tcp dport 53 accept
add rule inet stowline_ab12 metadata ip daddr 169.254.169.254 drop
add rule inet stowline_ab12 metadata ip6 daddr fd00:ec2::254 udp dport 53 accept
add rule inet stowline_ab12 metadata ip6 daddr fd00:ec2::254 tcp dport 53 accept
add rule inet stowline_ab12 metadata ip6 daddr fd00:ec2::254 drop
";
        assert_eq!(rules(&table("ab12"), &METADATA_ADDRESSES), expected);
    }

    #[tokio::test]
    async fn windows_refuses_the_guard_and_does_not_pretend() {
        let directory = tempfile::tempdir().unwrap();
        let refused =
            Guard::install(OsType::Windows, directory.path(), "ab12", &[], true).await.err().unwrap();
        assert!(refused.to_string().contains("Windows"), "{refused}");
    }
}
