//! The operation behind `stowline exec`.

use serde::{Deserialize, Serialize};
use stowline_model::stream::Terminal;

use crate::STOWLINE_API;

operation!(STOWLINE_API, "StartExec", StartExec, ExecTicket);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartExec {
    pub cluster: Option<String>,
    pub task: String,
    /// The container must be named if the task has several.
    pub container: Option<String>,
    pub command: Vec<String>,
    pub terminal: Option<Terminal>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExecTicket {
    /// The ticket opens one WebSocket under `/exec`, within 30 seconds. Nothing runs until then.
    pub ticket: String,
}
