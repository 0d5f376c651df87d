//! Who changed what.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// An entry is committed together with the change that it tells of. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    /// `actor` is an access key's id, or a node's instance id.
    pub actor: String,
    /// `actor_name` is the key's name, or the node's host name.
    pub actor_name: String,
    /// The operation has a form such as `ecs:RunTask`.
    pub operation: String,
    /// `subjects` holds the members of the request that name what it acts on, as `member=value`.
    pub subjects: Vec<String>,
    pub source: String,
    pub request_id: String,
}
