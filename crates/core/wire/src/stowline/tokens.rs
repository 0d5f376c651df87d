//! Join tokens.

use serde::{Deserialize, Serialize};
use stowline_model::attribute::Attributes;
use stowline_model::record::JoinTokenStatus;

use crate::{STOWLINE_API, Timestamp};

operation!(STOWLINE_API, "CreateJoinToken", CreateJoinToken, JoinToken);
operation!(STOWLINE_API, "ListJoinTokens", ListJoinTokens, JoinTokens);
operation!(STOWLINE_API, "RevokeJoinToken", RevokeJoinToken, JoinTokenState);

/// Creates a join token, and its cluster too if that is missing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateJoinToken {
    pub cluster: Option<String>,
    pub ttl_seconds: Option<u64>,
    pub max_uses: Option<u32>,
    /// These attributes are pinned on each node that joins with the token.
    #[serde(default)]
    pub attributes: Attributes,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    pub token: String,
    /// Other machines reach the server at this URL.
    pub server_url: String,
    #[serde(flatten)]
    pub state: JoinTokenState,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinTokenState {
    pub id: String,
    pub cluster: String,
    pub status: JoinTokenStatus,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub uses: u32,
    pub max_uses: Option<u32>,
    pub attributes: Attributes,
}

/// Lists one cluster's join tokens, or every cluster's if none is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListJoinTokens {
    pub cluster: Option<String>,
    pub max_results: Option<i32>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinTokens {
    pub tokens: Vec<JoinTokenState>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RevokeJoinToken {
    /// The token is given by its id, or in full.
    pub token: String,
}
