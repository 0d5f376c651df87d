//! Says in words why a container instance is impaired.

use stowline_control::{Impairment, ImpairmentKind, InstanceState};

pub fn cause(Impairment { kind, reason }: Impairment<'_>) -> String {
    let reason = reason.trim_end_matches('.');
    match kind {
        ImpairmentKind::Engine | ImpairmentKind::Disk => reason.to_owned(),
        ImpairmentKind::FailedStarts => format!("tasks fail to start on it ({reason})"),
    }
}

/// Returns why a connected node is impaired. What a disconnected one last said may no longer be true.
pub fn impairment(node: &InstanceState) -> Option<String> {
    node.link()?;
    Some(Vec::from_iter(node.impairments().map(cause)).join("; ")).filter(|reasons| !reasons.is_empty())
}
