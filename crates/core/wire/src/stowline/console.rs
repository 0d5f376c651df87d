//! The `Stowline_V1` operation behind `stowline console`.

use serde::{Deserialize, Serialize};

use crate::{STOWLINE_API, Timestamp};

/// The console serves its pages under this path.
pub const PATH: &str = "/console";

operation!(STOWLINE_API, "CreateConsoleLink", CreateConsoleLink, ConsoleLink);

/// Creates a link that signs one browser in with the caller's key.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CreateConsoleLink {
    /// The link opens this cluster's overview.
    pub cluster: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsoleLink {
    /// The client appends this path to any address of the server.
    pub path: String,
    /// Other machines reach the server at this URL.
    pub server_url: String,
    pub expires_at: Timestamp,
}
