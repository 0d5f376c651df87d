//! Operations on the whole store: backups, and the rotation of its key.

use serde::{Deserialize, Serialize};

use crate::STOWLINE_API;

// Its reply is the backup file.
operation!(STOWLINE_API, "CreateBackup", CreateBackup, ());

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateBackup {
    #[serde(default)]
    pub without_logs: bool,
}

operation!(STOWLINE_API, "RotateKeyFile", RotateKeyFile, KeyFileRotated);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RotateKeyFile {}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyFileRotated {
    /// This path is on the leader's machine.
    pub key_file: String,
    /// The new key is still in this file if the leader was not allowed to move it.
    pub left_in: Option<String>,
}
