//! What the engine itself does with a container's output, which is what `docker logs` shows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig};
use bollard::query_parameters::CreateContainerOptions;
use stowline_model::spec::ContainerSpec;
use stowline_model::stream::stored_log;

use crate::docker::Docker;
use crate::docker::cleanup::remove_container;
use crate::docker::mapping::{table, with_owner_labels};
use crate::{Context, Error};

const JSON_FILE: &str = "json-file";
/// The engine's files and the spool together hold at most 50 MiB for each container.
const CAP: [(&str, &str); 2] = [("max-size", "10m"), ("max-file", "3")];
/// The copy of stored output must not slow the container. The engine spends microseconds on each line in its buffer.
const COPY: [(&str, &str); 4] =
    [("mode", "non-blocking"), ("max-buffer-size", "256k"), ("max-size", "10m"), ("max-file", "2")];
/// An engine may be restarted with other settings.
const DEFAULTS_CACHE_TIME: Duration = Duration::from_secs(3600);

/// What the engine gives a container that asks for nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::docker) enum LogDefaults {
    #[default]
    OtherDriver,
    UncappedFiles,
    CappedFiles,
}

fn needs_defaults(container: &ContainerSpec) -> bool {
    container.log.as_ref().is_none_or(|log| log.driver == JSON_FILE && !log.options.contains_key("max-size"))
}

/// `None` leaves the engine's own default in force.
pub(in crate::docker) fn log_config(
    context: &Context,
    container: &ContainerSpec,
    defaults: LogDefaults,
) -> Option<HostConfigLogConfig> {
    let pairs =
        |list: &[(&str, &str)]| list.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let (driver, mut options): (&str, BTreeMap<String, String>) = match &container.log {
        // Docker's `awslogs` would call AWS, and it has no `awsfirelens`.
        Some(_) if stored_log(container).is_some() => (JSON_FILE, pairs(&COPY)),
        Some(log) => (
            &log.driver,
            log.options.clone().into_iter().chain(context.injected.log_options.clone()).collect(),
        ),
        None if defaults == LogDefaults::UncappedFiles => (JSON_FILE, BTreeMap::new()),
        None => return None,
    };
    if driver == JSON_FILE && !options.contains_key("max-size") && defaults != LogDefaults::CappedFiles {
        options = pairs(&CAP).into_iter().chain(options).collect();
    }
    if options.get("mode").is_some_and(|mode| mode == "non-blocking") {
        options.entry("max-buffer-size".to_owned()).or_insert_with(|| "10m".to_owned());
    }
    Some(HostConfigLogConfig { typ: Some(driver.to_owned()), config: table(options) })
}

impl Docker {
    /// The engine shows its default options only in a container, so one is created for that and never started.
    pub(in crate::docker) async fn log_defaults(
        &self,
        context: &Context,
        image: &str,
    ) -> Result<LogDefaults, Error> {
        if !needs_defaults(context.container()?) || self.machine().await?.log_driver != JSON_FILE {
            return Ok(LogDefaults::OtherDriver);
        }
        let mut known = self.log_defaults.lock().await;
        if let Some((defaults, _)) = known.filter(|(_, found)| found.elapsed() < DEFAULTS_CACHE_TIME) {
            return Ok(defaults);
        }
        let api = self.client.connection().await?.api;
        // It bears the task's labels, so it goes with the task if nothing else removes it.
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            cmd: Some(vec!["never-started".to_owned()]),
            labels: Some(with_owner_labels(&BTreeMap::new(), &self.agent_id, context)),
            host_config: Some(HostConfig { network_mode: Some("none".to_owned()), ..Default::default() }),
            ..Default::default()
        };
        let id = match self.client.call(api.create_container(None::<CreateContainerOptions>, body)).await {
            Ok(created) => created.id,
            Err(error @ Error::Unreachable(_)) => return Err(error),
            // The real create reports whatever is wrong. If that works, a cap is the safer guess.
            Err(_) => return Ok(LogDefaults::UncappedFiles),
        };
        let reply = self.client.call(api.inspect_container(&id, None)).await;
        tokio::spawn(async move { remove_container(&api, &id).await });
        let log = reply?.host_config.and_then(|host| host.log_config).unwrap_or_default();
        let defaults = match log.config.is_some_and(|options| options.contains_key("max-size")) {
            _ if log.typ.as_deref() != Some(JSON_FILE) => LogDefaults::OtherDriver,
            true => LogDefaults::CappedFiles,
            false => LogDefaults::UncappedFiles,
        };
        *known = Some((defaults, Instant::now()));
        Ok(defaults)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use stowline_model::id::TaskId;

    use super::LogDefaults::{CappedFiles, OtherDriver, UncappedFiles};
    use super::*;

    #[test]
    fn files_are_capped_unless_somebody_has_chosen_a_cap() {
        let (task, (task_arn, cluster, region, spec, injected)) = (TaskId::new(1, 1), Default::default());
        let context = Context { task, task_arn, cluster, region, spec, index: 0, injected };
        let files = |options: Value| json!({"driver": "json-file", "options": options});
        let capped = json!({"max-size": "10m", "max-file": "3"});
        for (log, defaults, expected) in [
            (Value::Null, UncappedFiles, capped.clone()),
            (Value::Null, CappedFiles, Value::Null),
            (Value::Null, OtherDriver, Value::Null),
            (files(json!({})), OtherDriver, capped),
            (files(json!({})), CappedFiles, Value::Null),
            (files(json!({"max-size": "1g"})), UncappedFiles, json!({"max-size": "1g"})),
            (files(json!({"max-file": "9"})), UncappedFiles, json!({"max-size": "10m", "max-file": "9"})),
        ] {
            let container = ContainerSpec { log: serde_json::from_value(log).unwrap(), ..Default::default() };
            assert_eq!(json!(log_config(&context, &container, defaults))["Config"], expected, "{defaults:?}");
        }
    }
}
