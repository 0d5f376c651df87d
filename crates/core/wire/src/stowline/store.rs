//! Operations on the whole store: backups, and the rotation of its key.

use serde::{Deserialize, Serialize};

use crate::EXTENSION_PREFIX;

// Its reply is the backup file.
operation!(EXTENSION_PREFIX, "CreateBackup", CreateBackup, ());

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateBackup {
    #[serde(default)]
    pub without_logs: bool,
}

operation!(EXTENSION_PREFIX, "RotateKeyFile", RotateKeyFile, KeyFileRotated);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RotateKeyFile {}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyFileRotated {
    /// On the leader's machine.
    pub key_file: String,
    /// Where the new key still is, if the leader may not move it.
    pub left_in: Option<String>,
}
