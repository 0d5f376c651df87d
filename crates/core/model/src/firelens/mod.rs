//! FireLens: one container of a task, the router, is sent the output of those that log to `awsfirelens`.

mod config;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::config::RouterContext;
use crate::is_default;
use crate::spec::{NetworkMode, TaskSpec};

pub const DRIVER: &str = "awsfirelens";
/// The router finds a directory of the node here, and makes its socket in it.
pub const SOCKET_DIRECTORY: &str = "/var/run";
pub const SOCKET_NAME: &str = "fluent.sock";
/// `PORT` is where the router listens for the applications' own clients.
pub const PORT: u16 = 24224;
/// `BUFFER_LIMIT` is the one log option that is not for the router. It counts the lines that may wait for it.
pub const BUFFER_LIMIT: &str = "log-driver-buffer-limit";
const INCLUDE_PATTERN: &str = "include-pattern";
const EXCLUDE_PATTERN: &str = "exclude-pattern";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Fluentbit,
    Fluentd,
}

/// `Router` is what the router's configuration is made from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Router {
    pub kind: Kind,
    /// Each record gets the cluster, the task and its definition.
    pub adds_metadata: bool,
    /// `config_file` is a path in the router's own file system.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
}

/// `Route` is where one container's lines go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub container: String,
    pub options: BTreeMap<String, Setting>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Text(String),
    /// The name of one of the router's secrets, so that the value is never in the file.
    Variable(String),
}

/// `InvalidOption` is an option that cannot go into the configuration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("option {option:?} {rule}")]
pub struct InvalidOption {
    pub option: String,
    pub rule: &'static str,
}

impl Kind {
    /// Returns where the program's images look for their configuration.
    pub const fn config_path(self) -> &'static str {
        match self {
            Self::Fluentbit => "/fluent-bit/etc/fluent-bit.conf",
            Self::Fluentd => "/fluentd/etc/fluent.conf",
        }
    }

    /// Returns the option that names the output plugin.
    const fn plugin_option(self) -> &'static str {
        match self {
            Self::Fluentbit => "Name",
            Self::Fluentd => "@type",
        }
    }

    /// Returns the rule that a value breaks. Fluent Bit's format has no quotes and no escapes.
    fn broken_rule(self, value: &str) -> Option<&'static str> {
        match self {
            Self::Fluentbit if value.contains(['\n', '\r', '\0']) => {
                Some("has a line break or a NUL character, which Fluent Bit's configuration cannot hold")
            }
            Self::Fluentbit if value.trim().is_empty() => Some("is empty, which Fluent Bit does not accept"),
            Self::Fluentbit | Self::Fluentd => None,
        }
    }
}

impl Router {
    /// Returns the rule that `config_file` breaks.
    pub fn config_file_flaw(&self) -> Option<&'static str> {
        let path = self.config_file.as_deref()?;
        if path == self.kind.config_path() {
            Some("is where the generated configuration is mounted; give your own file another path")
        } else {
            self.kind.broken_rule(path)
        }
    }
}

impl Route {
    /// Returns the options of the output plugin, with the one that names it.
    fn output_options(&self) -> impl Iterator<Item = (&str, &Setting)> {
        let options = self.options.iter().map(|(name, setting)| (name.as_str(), setting));
        options.filter(|(name, _)| ![INCLUDE_PATTERN, EXCLUDE_PATTERN].contains(name))
    }

    pub fn flaws(&self, kind: Kind) -> Vec<InvalidOption> {
        let in_name = |character: char| character.is_ascii_alphanumeric() || "_-.@/:".contains(character);
        let mut flaws = Vec::new();
        for (name, setting) in &self.options {
            let rule = match setting {
                _ if name.is_empty() || !name.chars().all(in_name) => {
                    Some("must have a name of letters, digits and _ - . @ / :")
                }
                Setting::Text(value) => kind.broken_rule(value),
                Setting::Variable(_) => None,
            };
            flaws.extend(rule.map(|rule| InvalidOption { option: name.clone(), rule }));
        }
        if self.output_options().next().is_some() && !self.options.contains_key(kind.plugin_option()) {
            let rule = "is missing; it names the output plugin that the other options are for";
            flaws.push(InvalidOption { option: kind.plugin_option().to_owned(), rule });
        }
        flaws
    }
}

impl TaskSpec {
    /// Returns the router's index among the containers, and its settings.
    pub fn router(&self) -> Option<(usize, &Router)> {
        self.containers
            .iter()
            .enumerate()
            .find_map(|(index, container)| Some((index, container.firelens.as_ref()?)))
    }

    /// Returns whether the output of the container at this index is sent to the router.
    pub fn is_routed(&self, index: usize) -> bool {
        let (Some((_, router)), Some(container)) = (self.router(), self.containers.get(index)) else {
            return false;
        };
        router.routes.iter().any(|route| route.container == container.name)
    }

    /// Returns whether the router listens on [`PORT`]. On the node's own network, two tasks would clash.
    pub fn router_has_port(&self) -> bool {
        matches!(self.network_mode, NetworkMode::Bridge | NetworkMode::Awsvpc)
    }

    /// Returns the routed containers that stop before the router. The router cannot outlast those that it waits for
    /// itself, directly or through others.
    pub fn outlasted_by_router(&self) -> Vec<usize> {
        let Some((router, _)) = self.router() else { return Vec::new() };
        let (edges, mut later) = (self.edges(), vec![router]);
        while let Some(edge) =
            edges.iter().find(|edge| later.contains(&edge.waiter) && !later.contains(&edge.dependency))
        {
            later.push(edge.dependency);
        }
        (0..self.containers.len()).filter(|index| self.is_routed(*index) && !later.contains(index)).collect()
    }
}
