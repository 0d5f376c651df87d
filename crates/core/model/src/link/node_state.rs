//! What the server tells a node apart from its tasks.
//!
//! A node's state is a map of typed entries. An agent subscribes to kinds of entry in its `Hello`, and is sent no
//! others, so a new kind never reaches an agent that cannot read it. Each connection begins with the whole
//! map, and goes on with the entries that change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::id::TaskId;
use crate::is_default;

/// The most keys that one [`StateUpdate`] changes. An entry takes at most 128 KiB, so that the message fits.
pub const MAX_KEYS_PER_UPDATE: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateKind {
    Instance,
    TaskTags,
    /// A newer agent has asked for a kind that this server does not have.
    #[serde(other)]
    Unknown,
}

impl StateKind {
    pub const ALL: [Self; 2] = [Self::Instance, Self::TaskTags];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateKey {
    Instance,
    TaskTags(TaskId),
}

impl StateKey {
    pub fn kind(self) -> StateKind {
        match self {
            Self::Instance => StateKind::Instance,
            Self::TaskTags(_) => StateKind::TaskTags,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateEntry {
    Instance(InstanceDetails),
    /// The tags of one of the node's tasks. A task without tags has no entry.
    TaskTags {
        task: TaskId,
        tags: BTreeMap<String, String>,
    },
}

impl StateEntry {
    pub fn key(&self) -> StateKey {
        match self {
            Self::Instance(_) => StateKey::Instance,
            Self::TaskTags { task, .. } => StateKey::TaskTags(*task),
        }
    }
}

/// What the API shows of the node's container instance, which tokens and calls may have changed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceDetails {
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateUpdate {
    /// The version counts a connection's updates. Version 1 begins the whole state, and replaces all before it.
    pub version: u64,
    /// The change goes on in the next update, and takes effect only with its last one.
    #[serde(skip_serializing_if = "is_default")]
    pub more: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub put: Vec<StateEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<StateKey>,
}

/// An update was missed. The agent must dial again, which gets it the whole state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it sent version {received} of this node's state after version {last}")]
pub struct VersionGap {
    pub last: u64,
    pub received: u64,
}

/// An agent's copy of its node's state. It outlasts a connection, and is empty until the first whole state.
#[derive(Debug, Clone, Default)]
pub struct NodeState {
    entries: BTreeMap<StateKey, StateEntry>,
    version: u64,
    /// The updates of a change whose last one has yet to come.
    unfinished: Vec<StateUpdate>,
}

impl NodeState {
    pub fn apply(&mut self, update: StateUpdate) -> Result<(), VersionGap> {
        if update.version == 1 {
            self.unfinished.clear();
        } else if update.version != self.version + 1 {
            return Err(VersionGap { last: self.version, received: update.version });
        }
        let is_last = !update.more;
        self.version = update.version;
        self.unfinished.push(update);
        if is_last {
            for StateUpdate { version, put, remove, .. } in self.unfinished.drain(..) {
                if version == 1 {
                    self.entries.clear();
                }
                remove.iter().for_each(|key| drop(self.entries.remove(key)));
                self.entries.extend(put.into_iter().map(|entry| (entry.key(), entry)));
            }
        }
        Ok(())
    }

    /// Returns `None` until the server has sent the whole state.
    pub fn instance(&self) -> Option<&InstanceDetails> {
        let StateEntry::Instance(details) = self.entries.get(&StateKey::Instance)? else { return None };
        Some(details)
    }

    pub fn task_tags(&self, task: TaskId) -> Option<&BTreeMap<String, String>> {
        let StateEntry::TaskTags { tags, .. } = self.entries.get(&StateKey::TaskTags(task))? else {
            return None;
        };
        Some(tags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(version: u64, more: bool, task: u64) -> StateUpdate {
        let entry =
            StateEntry::TaskTags { task: TaskId::new(task, 0), tags: [("a".into(), "b".into())].into() };
        StateUpdate { version, more, put: vec![entry], remove: Vec::new() }
    }

    fn tagged_tasks(state: &NodeState) -> Vec<u64> {
        (1..10).filter(|&task| state.task_tags(TaskId::new(task, 0)).is_some()).collect()
    }

    #[test]
    fn a_change_in_several_updates_takes_effect_whole_or_not_at_all() {
        let mut state = NodeState::default();
        state.apply(tagged(1, false, 1)).unwrap();
        state.apply(tagged(2, true, 2)).unwrap();
        // The connection breaks here, and the next one begins again.
        state.apply(tagged(1, true, 3)).unwrap();
        assert_eq!(tagged_tasks(&state), [1]);
        state.apply(tagged(2, false, 4)).unwrap();
        assert_eq!(tagged_tasks(&state), [3, 4]);
    }

    #[test]
    fn an_update_out_of_turn_is_refused_and_changes_nothing() {
        let mut state = NodeState::default();
        state.apply(tagged(1, false, 1)).unwrap();
        assert_eq!(state.apply(tagged(3, false, 2)), Err(VersionGap { last: 1, received: 3 }));
        assert_eq!(tagged_tasks(&state), [1]);
    }
}
