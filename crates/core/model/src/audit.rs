//! Who changed what.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// Committed together with the change that it tells of. It never holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    /// An access key's id, or a node's instance id.
    pub actor: String,
    /// The key's name, or the node's host name.
    pub actor_name: String,
    /// Such as `ecs:RunTask`.
    pub operation: String,
    /// The members of the request that name what it acts on, as `member=value`.
    pub subjects: Vec<String>,
    pub source: String,
    pub request_id: String,
}
