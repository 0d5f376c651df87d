//! What each agent is told apart from its tasks.
//!
//! Nothing here is stored: every entry is worked out from the records when a batch is taken, and is sent once that
//! batch is durable. To add a kind, say which keys a node has in `all_keys`, what each holds in `entry`, and call
//! [`Control::state_changed`] for each node that a change concerns.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::attribute::AVAILABILITY_ZONE;
use stowline_model::id::InstanceId;
use stowline_model::link::{
    InstanceDetails, MAX_KEYS_PER_UPDATE, StateEntry, StateKey, StateKind, StateUpdate,
};
use stowline_model::record::{Instance, Tag};

use crate::{Control, Effect, InstanceState};

/// The kinds of state that one link has asked for.
pub(crate) struct Subscription {
    kinds: BTreeSet<StateKind>,
    /// The version of the last update, which is zero until the whole state has been sent.
    version: u64,
}

impl Subscription {
    pub(crate) fn new(kinds: BTreeSet<StateKind>) -> Self {
        Self { kinds, version: 0 }
    }
}

fn tag_map(tags: &[Tag]) -> BTreeMap<String, String> {
    tags.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
}

pub(crate) fn instance_details(record: &Instance) -> InstanceDetails {
    InstanceDetails { zone: record.value_of(AVAILABILITY_ZONE).cloned(), tags: tag_map(&record.tags) }
}

/// Returns every key of these kinds for which the node may have an entry.
fn all_keys(node: &InstanceState, kinds: &BTreeSet<StateKind>) -> Vec<StateKey> {
    let of_kind = |kind: &StateKind| match kind {
        StateKind::Instance => vec![StateKey::Instance],
        StateKind::TaskTags => node.tasks.iter().copied().map(StateKey::TaskTags).collect(),
        StateKind::Unknown => Vec::new(),
    };
    kinds.iter().flat_map(of_kind).collect()
}

impl Control {
    fn entry(&self, node: &InstanceState, key: StateKey) -> Option<StateEntry> {
        match key {
            StateKey::Instance => Some(StateEntry::Instance(instance_details(&node.record))),
            StateKey::TaskTags(task) => {
                let tags = self.task(task).filter(|_| node.tasks.contains(&task))?.tags();
                (!tags.is_empty()).then(|| StateEntry::TaskTags { task, tags: tag_map(tags) })
            }
        }
    }

    fn subscription(&self, id: InstanceId) -> Option<&Subscription> {
        Some(&self.instances.get(&id)?.link.as_ref()?.subscription)
    }

    /// Has the next batch send the whole state to a node that has just connected.
    pub(crate) fn send_whole_state(&mut self, id: InstanceId) {
        if self.subscription(id).is_some_and(|subscription| !subscription.kinds.is_empty()) {
            self.pending.changed_state.entry(id).or_default();
        }
    }

    /// Has the next batch send a node the entry of this key, or its removal, if the node has asked for that kind.
    pub(crate) fn state_changed(&mut self, id: InstanceId, key: StateKey) {
        if self.subscription(id).is_some_and(|subscription| subscription.kinds.contains(&key.kind())) {
            self.pending.changed_state.entry(id).or_default().insert(key);
        }
    }

    /// Returns the updates that bring one node up to date, each within [`MAX_KEYS_PER_UPDATE`].
    pub(crate) fn state_updates(&mut self, id: InstanceId, changed: BTreeSet<StateKey>) -> Vec<Effect> {
        let Some(node) = self.instances.get(&id) else { return Vec::new() };
        // The link that was there when the keys changed may have been replaced since.
        let Some(link) = node.link.as_ref().filter(|link| !link.subscription.kinds.is_empty()) else {
            return Vec::new();
        };
        let (link_id, last_version) = (link.id, link.subscription.version);
        let is_whole = last_version == 0;
        let keys = if is_whole { all_keys(node, &link.subscription.kinds) } else { Vec::from_iter(changed) };
        let mut updates = Vec::new();
        let mut update = StateUpdate { version: last_version + 1, ..StateUpdate::default() };
        for key in keys {
            let entry = self.entry(node, key);
            if entry.is_none() && is_whole {
                continue;
            }
            if update.put.len() + update.remove.len() == MAX_KEYS_PER_UPDATE {
                let next = StateUpdate { version: update.version + 1, ..StateUpdate::default() };
                updates.push(StateUpdate { more: true, ..std::mem::replace(&mut update, next) });
            }
            match entry {
                Some(entry) => update.put.push(entry),
                None => update.remove.push(key),
            }
        }
        if let Some(link) = self.instances.get_mut(&id).and_then(|node| node.link.as_mut()) {
            link.subscription.version = update.version;
        }
        updates.into_iter().chain([update]).map(|update| Effect::State(link_id, update)).collect()
    }
}
