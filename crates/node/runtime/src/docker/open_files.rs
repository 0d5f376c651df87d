//! A task's default limit on open files.
//!
//! An engine does not say how high it may set the limit, and it fails a start that asks for more. So the pause
//! container tries the limit first, and the task's containers get it only if the pause container has it.

use bollard::models::{ContainerCreateBody, ResourcesUlimits};

use super::Docker;
use super::mapping::pause;
use crate::{Context, Error};

const NAME: &str = "nofile";

/// Leaves a limit that the container sets for itself.
pub(super) fn add(body: &mut ContainerCreateBody, limit: Option<u32>) {
    let Some(limit) = limit.map(i64::from) else { return };
    let limits = body.host_config.get_or_insert_default().ulimits.get_or_insert_default();
    if !limits.iter().any(|known| known.name.as_deref() == Some(NAME)) {
        limits.push(ResourcesUlimits { name: Some(NAME.to_owned()), soft: Some(limit), hard: Some(limit) });
    }
}

/// runc says "error setting rlimit", and crun says "setrlimit".
pub(super) fn is_refusal(error: &Error) -> bool {
    error.to_string().contains("rlimit")
}

impl Docker {
    pub(super) async fn allowed_open_files(&self, member: &Context) -> Result<Option<u32>, Error> {
        let Some(wanted) = member.spec.open_files else { return Ok(None) };
        let limits = self
            .inspect_container(&pause::context(member))
            .await?
            .and_then(|reply| reply.host_config?.ulimits);
        // Podman describes the limit as RLIMIT_NOFILE.
        let is_wanted = |limit: &ResourcesUlimits| {
            limit.soft == Some(wanted.into())
                && limit.name.as_ref().is_some_and(|name| name.to_lowercase().ends_with(NAME))
        };
        Ok(limits.iter().flatten().any(is_wanted).then_some(wanted))
    }
}
