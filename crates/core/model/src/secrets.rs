//! How a node gets the secrets of a task that it runs.
//!
//! It dials [`path`] with its key, and the server sends one [`Delivery`] and closes. These types have no
//! `Debug`, so that none can reach a log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::id::TaskId;

pub const SECRETS_PATH: &str = "/agent/secrets";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A check gives nothing, but is refused unless every container of the task can have its secrets.
    Check,
    /// A pull gets the container's registry login.
    Pull,
    /// A create gets the container's variables and log options.
    Create,
}

/// `container` is an index into the task's containers.
pub fn path(task: TaskId, container: usize, purpose: Purpose) -> String {
    let purpose = match purpose {
        Purpose::Check => "check",
        Purpose::Pull => "pull",
        Purpose::Create => "create",
    };
    format!("{SECRETS_PATH}/{task}/{container}/{purpose}")
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Delivery {
    Given(Values),
    /// Asking again would not help.
    Refused {
        reason: String,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Values {
    pub environment: BTreeMap<String, String>,
    pub log_options: BTreeMap<String, String>,
    pub login: Option<Login>,
}

/// A login is for an image registry.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: String,
}
