//! Selects service events.

use stowline_model::event::{Blocker, EventKind};

/// Selects the events that say that a task cannot be placed.
pub(crate) fn is_unable_to_place(event: &EventKind) -> bool {
    matches!(
        event,
        EventKind::Blocked(
            Blocker::EmptyCluster
                | Blocker::NoRoom(_)
                | Blocker::NodeGroup { .. }
                | Blocker::TaskLimit { .. }
        )
    )
}

/// Selects the events whose sentences say "unable", which deploy tools take for a failure.
pub(crate) fn is_unable(event: &EventKind) -> bool {
    is_unable_to_place(event)
        || matches!(
            event,
            EventKind::TasksKeepFailing
                | EventKind::Blocked(
                    Blocker::Percentages
                        | Blocker::ProtectedTasks { .. }
                        | Blocker::InvalidConstraints { .. }
                )
        )
}

/// Selects the events that name the nearest instance, with this reason and with these words in the detail.
pub(crate) fn no_room(reason: &str, words: &str) -> impl Fn(&EventKind) -> bool {
    move |event| {
        matches!(event, EventKind::Blocked(Blocker::NoRoom(failure))
            if failure.instance.is_some() && failure.reason == reason && failure.detail.contains(words))
    }
}
