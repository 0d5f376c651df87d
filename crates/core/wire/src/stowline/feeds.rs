//! The endpoint feeds and their tokens.

use serde::{Deserialize, Serialize};

use crate::STOWLINE_API;

operation!(STOWLINE_API, "CreateFeedToken", CreateFeedToken, FeedToken);
operation!(STOWLINE_API, "RevokeFeedTokens", RevokeFeedTokens, FeedTokensRevoked);
operation!(STOWLINE_API, "DescribeFeeds", DescribeFeeds, Feeds);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CreateFeedToken {
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeedToken {
    pub token: String,
}

/// Takes either `token` or `all`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RevokeFeedTokens {
    pub cluster: Option<String>,
    pub token: Option<String>,
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeedTokensRevoked {
    pub revoked: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DescribeFeeds {
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Feeds {
    pub traefik: serde_json::Value,
    pub prometheus: serde_json::Value,
    pub refusals: Vec<FeedRefusal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    Traefik,
    Prometheus,
}

/// A refusal names a label that keeps a container out of a feed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FeedRefusal {
    pub feed: Feed,
    pub task_definition: String,
    pub container: String,
    pub label: String,
    pub reason: String,
    pub tasks: usize,
}
