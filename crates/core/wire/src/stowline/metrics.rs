//! The requests and replies of the operations on metrics tokens.

use serde::{Deserialize, Serialize};

use crate::STOWLINE_API;

operation!(STOWLINE_API, "CreateMetricsToken", CreateMetricsToken, MetricsToken);
operation!(STOWLINE_API, "RevokeMetricsTokens", RevokeMetricsTokens, MetricsTokensRevoked);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CreateMetricsToken {}

/// A metrics token opens `GET /metrics` on every server of the store, and nothing else.
#[derive(Clone, Serialize, Deserialize)]
pub struct MetricsToken {
    pub token: String,
}

/// Takes either `token` or `all`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RevokeMetricsTokens {
    pub token: Option<String>,
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MetricsTokensRevoked {
    pub revoked: usize,
}
