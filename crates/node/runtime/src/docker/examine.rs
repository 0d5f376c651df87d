//! Looks at the engine that change nothing.

use std::time::Duration;

use bollard::models::SystemInfo;
use stowline_model::platform::OsType;

use super::client::Client;
use super::machine::Machine;
use crate::cgroup::Driver;
use crate::common::with_timeout;
use crate::{Engine, Error};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const OS: OsType = if cfg!(windows) { OsType::Windows } else { OsType::Linux };

pub struct EngineReport {
    pub engine: Engine,
    pub id: Option<String>,
    /// The kind of the engine's cgroups, or why limits would not hold as written. Windows has `None`.
    pub cgroups: Option<Result<&'static str, CgroupProblem>>,
}

pub struct CgroupProblem {
    pub problem: String,
    pub fix: &'static str,
}

fn cgroups(info: &SystemInfo, machine: &Machine) -> Result<&'static str, CgroupProblem> {
    let enforces = info.memory_limit != Some(false) && info.cpu_cfs_quota != Some(false);
    match (machine.driver.filter(|_| enforces), machine.other_cgroups) {
        (None, _) => Err(CgroupProblem {
            problem: "the engine cannot enforce both memory and CPU limits".to_owned(),
            fix: "enable the memory and cpu controllers; `docker info` says which is missing",
        }),
        (_, Some(why)) => Err(CgroupProblem {
            problem: format!("a task's cpu and memory cap each container, not their sum: {why}"),
            fix: "run the agent directly on the machine of a rootful engine, or accept this",
        }),
        (Some(Driver::V1), None) => Ok("version 1, with the cgroupfs driver"),
        (Some(Driver::V2), None) => Ok("version 2, with the cgroupfs driver"),
        (Some(Driver::Systemd), None) => Ok("with the systemd driver"),
    }
}

/// The error says what is wrong and, after a semicolon, what to do about it.
pub async fn examine(docker_host: Option<&str>) -> Result<EngineReport, String> {
    let client = Client::new(docker_host, OS);
    let connection = client.find().await?;
    let info = with_timeout(CALL_TIMEOUT, client.call(connection.api.info())).await;
    let info = info.map_err(|error| format!("Docker does not describe itself ({error}); restart it"))?;
    let cgroups = (OS == OsType::Linux).then(|| cgroups(&info, &Machine::here(&info, OS, &client)));
    Ok(EngineReport { engine: connection.engine, id: stable_id(&info), cgroups })
}

/// Returns whether the engine has a container, running or not, that bears this agent's id.
pub async fn has_containers(docker_host: Option<&str>, agent_id: &str) -> Result<bool, Error> {
    let client = Client::new(docker_host, OS);
    client.find().await.map_err(Error::Unreachable)?;
    let [containers, _] = with_timeout(CALL_TIMEOUT, super::cleanup::list(&client, agent_id, None)).await?;
    Ok(!containers.is_empty())
}

/// Before Docker 23, the engines of one machine share an id and differ only in their directory. Podman makes
/// up a new id for each answer.
pub(super) fn stable_id(info: &SystemInfo) -> Option<String> {
    let root = info.docker_root_dir.as_ref()?;
    let id = info.id.as_deref().filter(|_| !root.ends_with("containers/storage"));
    Some(format!("{}{root}", id.unwrap_or_default()))
}
