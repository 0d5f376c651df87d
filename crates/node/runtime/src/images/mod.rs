//! What any engine needs for images: their names, registry logins, and the record of those to clean up.

mod credential_helper;
pub(crate) mod ledger;
pub(crate) mod logins;
pub(crate) mod names;

use std::path::PathBuf;
use std::time::Duration;

pub use stowline_model::secrets::Login;

use crate::{Error, Runtimes};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The logins of `ECS_ENGINE_AUTH_DATA`.
    pub logins: Logins,
    /// The folder of Docker's `config.json`. `None` is `DOCKER_CONFIG`, or else `.docker` in the home.
    pub docker_config: Option<PathBuf>,
    /// The time limit of one run of a credential helper.
    pub helper_timeout: Duration,
    pub cleanup: Cleanup,
}

#[derive(Debug, Clone)]
pub struct Cleanup {
    pub disabled: bool,
    pub interval: Duration,
    /// How long after its pull an image may be removed.
    pub minimum_age: Duration,
    pub per_cycle: usize,
    /// The names of images that always stay.
    pub excluded: Vec<String>,
}

/// Logins by registry, as in the `auths` of Docker's config file.
#[derive(Clone, Default, serde::Deserialize)]
pub struct Logins(pub(crate) std::collections::BTreeMap<String, StoredLogin>);

#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct StoredLogin {
    pub(crate) username: String,
    pub(crate) password: String,
    /// The login as `username:password` in Base64.
    pub(crate) auth: String,
    pub(crate) identitytoken: String,
    pub(crate) registrytoken: String,
}

impl std::fmt::Debug for Logins {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Logins {
    /// Each entry shows which of ECS's two forms it has, and a whole config file is taken too.
    fn parse(text: &str) -> Option<Self> {
        let mut all: serde_json::Map<_, _> = serde_json::from_str(text).ok()?;
        let logins: Self = serde_json::from_value(all.remove("auths").unwrap_or(all.into())).ok()?;
        logins.0.values().all(|login| matches!(login.credentials(), Ok(Some(_)))).then_some(logins)
    }
}

impl Default for Settings {
    /// The clean-up has the defaults of the ECS agent.
    fn default() -> Self {
        Self {
            logins: Logins::default(),
            docker_config: None,
            helper_timeout: Duration::from_secs(30),
            cleanup: Cleanup {
                disabled: false,
                interval: Duration::from_secs(30 * 60),
                minimum_age: Duration::from_secs(60 * 60),
                per_cycle: 5,
                excluded: Vec::new(),
            },
        }
    }
}

impl Settings {
    /// Takes one of the agent's variables. `None` means that it is not about images. An error says what
    /// the value must be, and never quotes it.
    pub fn apply_variable(&mut self, name: &str, value: &str) -> Option<Result<(), String>> {
        let (cleanup, duration) = (&mut self.cleanup, humantime::parse_duration(value).ok());
        let (applied, form) = match name {
            "ECS_ENGINE_AUTH_TYPE" => {
                (matches!(value, "docker" | "dockercfg").then_some(()), "docker or dockercfg")
            }
            "ECS_ENGINE_AUTH_DATA" => (
                Logins::parse(value).map(|logins| self.logins = logins),
                r#"JSON such as {"REGISTRY":{"username":"NAME","password":"WORD"}} or {"REGISTRY":{"auth":"BASE64"}}"#,
            ),
            "ECS_DISABLE_IMAGE_CLEANUP" => {
                let word = value.to_ascii_lowercase().replace('1', "true").replace('0', "false");
                (word.parse().ok().map(|disabled| cleanup.disabled = disabled), "true or false")
            }
            "ECS_IMAGE_CLEANUP_INTERVAL" => (
                duration
                    .filter(|interval| interval.as_secs() > 0)
                    .map(|interval| cleanup.interval = interval),
                "a duration of at least 1s, such as 30m",
            ),
            "ECS_IMAGE_MINIMUM_CLEANUP_AGE" => {
                (duration.map(|age| cleanup.minimum_age = age), "a duration such as 1h")
            }
            "ECS_NUM_IMAGES_DELETE_PER_CYCLE" => (
                value.parse().ok().filter(|&count| count > 0).map(|count| cleanup.per_cycle = count),
                "a number of at least 1",
            ),
            "ECS_EXCLUDE_UNTRACKED_IMAGE" => {
                cleanup.excluded = value.split(',').map(|name| name.trim().to_owned()).collect();
                return Some(Ok(()));
            }
            _ => return None,
        };
        Some(applied.ok_or_else(|| form.to_owned()))
    }
}

impl Runtimes {
    /// Removes unused images at each interval, for as long as the agent runs.
    pub async fn run_image_cleanup(self) {
        let cleanup = &self.image_cleanup;
        if cleanup.disabled {
            return;
        }
        loop {
            tokio::time::sleep(cleanup.interval).await;
            if self.engine().is_ok()
                && let Err(error) = self.remove_unused_images().await
            {
                tracing::warn!("cannot remove unused images: {error}");
            }
        }
    }

    /// Runs one cycle of the clean-up. Returns a name of each image that it removed, in order.
    pub async fn remove_unused_images(&self) -> Result<Vec<String>, Error> {
        self.engine.remove_unused_images().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_refused_without_being_quoted() {
        for (name, value) in [
            ("ECS_ENGINE_AUTH_TYPE", "hunter2"),
            ("ECS_ENGINE_AUTH_DATA", "hunter2"),
            ("ECS_ENGINE_AUTH_DATA", r#"{"host":"hunter2"}"#),
            ("ECS_ENGINE_AUTH_DATA", r#"{"host":{"auth":"hunter2"}}"#),
            ("ECS_ENGINE_AUTH_DATA", r#"{"host":{"user":"me","pass":"hunter2"}}"#),
            ("ECS_DISABLE_IMAGE_CLEANUP", "hunter2"),
            ("ECS_IMAGE_CLEANUP_INTERVAL", "0s"),
            ("ECS_IMAGE_MINIMUM_CLEANUP_AGE", "17"),
            ("ECS_NUM_IMAGES_DELETE_PER_CYCLE", "0"),
        ] {
            let form = Settings::default().apply_variable(name, value).unwrap().unwrap_err();
            assert!(!form.contains("hunter2"), "{form}");
        }
    }

    #[test]
    fn settings_show_registries_but_no_passwords() {
        let mut settings = Settings::default();
        let data = r#"{"auths":{"host.test":{"username":"me","password":"hunter2"}}}"#;
        assert_eq!(settings.apply_variable("ECS_ENGINE_AUTH_DATA", data), Some(Ok(())));
        let shown = format!("{settings:?}");
        assert!(shown.contains("host.test") && !shown.contains("hunter2"), "{shown}");
    }
}
