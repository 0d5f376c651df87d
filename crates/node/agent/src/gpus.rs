//! The node's GPUs, and which container gets which.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use stowline_model::id::TaskId;
use stowline_model::platform::OsType;
use stowline_model::spec::TaskSpec;
use tokio::process::Command;

use crate::{Config, host};

/// The first call after a boot loads the driver.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// One file of settings often serves machines with and without GPUs, so finding none is only a warning.
pub(crate) async fn offered(config: &Config) -> Vec<String> {
    let found = match (&config.gpus[..], config.find_gpus, host::OS) {
        ([], false, _) => return Vec::new(),
        (_, _, OsType::Windows) => Err("Windows containers cannot be given any".to_owned()),
        ([], true, OsType::Linux) => list().await,
        (named, _, OsType::Linux) => Ok(named.iter().cloned().collect()),
    };
    found.inspect_err(|why| tracing::warn!("this node offers no GPUs: {why}")).into_iter().flatten().collect()
}

async fn list() -> Result<BTreeSet<String>, String> {
    let mut command = Command::new("nvidia-smi");
    command.args(["--query-gpu=uuid", "--format=csv,noheader"]).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(LIST_TIMEOUT, command.output()).await;
    let output = output.map_err(|_| "nvidia-smi did not finish")?;
    let output = output.map_err(|error| format!("nvidia-smi cannot be run ({error})"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let ids: BTreeSet<_> =
        text.lines().map(str::trim).filter(|id| id.starts_with("GPU-")).map(str::to_owned).collect();
    if ids.is_empty() { Err(format!("nvidia-smi lists none ({})", output.status)) } else { Ok(ids) }
}

#[derive(Clone)]
pub(crate) struct HeldGpu {
    pub(crate) id: String,
    pub(crate) task: TaskId,
}

/// Returns the ids for each container, or nothing if the task asks for none. A task may be given those of the tasks
/// that it replaces, since it creates nothing until they have stopped.
pub(crate) fn allot<'a>(
    spec: &TaskSpec,
    all: &[String],
    held: impl Iterator<Item = &'a HeldGpu>,
) -> Result<Vec<Vec<String>>, String> {
    let wanted = spec.demand().gpus as usize;
    if wanted == 0 {
        return Ok(Vec::new());
    }
    let held: BTreeSet<_> =
        held.filter(|gpu| !spec.replaces.contains(&gpu.task)).map(|gpu| &gpu.id).collect();
    let mut free: Vec<_> = all.iter().filter(|id| !held.contains(id)).cloned().collect();
    if free.len() < wanted {
        return Err(format!("It needs {wanted} of this node's GPUs, of which {} are free.", free.len()));
    }
    Ok(spec.containers.iter().map(|container| free.drain(..container.gpus as usize).collect()).collect())
}

#[cfg(test)]
mod tests {
    use stowline_model::spec::ContainerSpec;

    use super::*;

    #[test]
    fn no_gpu_is_given_twice() {
        let all = ["a", "b", "c", "d"].map(str::to_owned);
        let held = [HeldGpu { id: "b".to_owned(), task: TaskId::new(1, 1) }];
        let containers = vec![ContainerSpec { gpus: 4, ..Default::default() }];
        let successor = TaskSpec { containers, replaces: vec![held[0].task], ..Default::default() };
        assert_eq!(allot(&successor, &all, held.iter()).unwrap(), [&all]);
        let allot = |counts: &[u32]| {
            let containers =
                counts.iter().map(|&gpus| ContainerSpec { gpus, ..Default::default() }).collect();
            allot(&TaskSpec { containers, ..Default::default() }, &all, held.iter())
        };
        assert_eq!(allot(&[2, 0, 1]).unwrap(), [&["a", "c"][..], &[], &["d"]]);
        assert_eq!(allot(&[0]), Ok(Vec::new()));
        assert!(allot(&[2, 2]).unwrap_err().contains("3 are free") && allot(&[u32::MAX, 1]).is_err());
    }
}
