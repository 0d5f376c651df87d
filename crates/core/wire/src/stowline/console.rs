//! The `Stowline_V1` operation behind `stowline console`.

use serde::{Deserialize, Serialize};

use crate::{EXTENSION_PREFIX, Timestamp};

/// The path under which the console has its pages.
pub const PATH: &str = "/console";

operation!(EXTENSION_PREFIX, "CreateConsoleLink", CreateConsoleLink, ConsoleLink);

/// A link that signs one browser in, with the caller's key.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CreateConsoleLink {
    /// Where the link leads.
    pub cluster: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsoleLink {
    /// To be put after any address of the server.
    pub path: String,
    /// Where other machines reach the server.
    pub server_url: String,
    pub expires_at: Timestamp,
}
