//! The requests and replies of Stowline's own operations on secrets.

use serde::{Deserialize, Serialize};

use crate::STOWLINE_API;

operation!(STOWLINE_API, "ListFormerSecretArns", ListFormerSecretArns, FormerSecretArns);
operation!(STOWLINE_API, "AddFormerSecretArn", AddFormerSecretArn, FormerSecretArns);
operation!(STOWLINE_API, "RemoveFormerSecretArn", RemoveFormerSecretArn, FormerSecretArns);
// Its reply is a stream of empty lines, and the values are held for as long as it is read.
operation!(STOWLINE_API, "HoldRunSecrets", HoldRunSecrets, ());

/// A held value's `valueFrom` is this, its run, a slash and its index.
pub const RUN_PATH: &str = "/stowline-run/";
pub const MAX_RUN_VALUE_BYTES: usize = 65_536;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListFormerSecretArns {
    pub name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AddFormerSecretArn {
    pub name: String,
    pub arn: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RemoveFormerSecretArn {
    pub name: String,
    pub arn: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FormerSecretArns {
    pub name: String,
    pub former_arns: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HoldRunSecrets {
    /// The name is up to 64 letters and digits, which the caller picks at random.
    pub name: String,
    pub values: Vec<String>,
}
