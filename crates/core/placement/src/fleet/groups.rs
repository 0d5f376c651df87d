//! How many tasks of each group each instance holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use slab::Slab;
use stowline_query::Predicate;

use super::slots::Slot;

/// The groups on one instance, as keys of [`GroupIndex::groups`].
#[derive(Debug, Clone, Default)]
pub(super) struct GroupKeys(Vec<u32>);

#[derive(Debug, Clone, Default)]
pub(crate) struct GroupIndex {
    by_name: BTreeMap<Arc<str>, usize>,
    groups: Slab<Group>,
}

/// A task group. It is removed when its last task is.
#[derive(Debug, Clone)]
struct Group {
    name: Arc<str>,
    /// The group's task count on each instance, sorted by slot.
    shares: Vec<TaskCount>,
}

#[derive(Debug, Clone, Copy)]
struct TaskCount {
    slot: u32,
    tasks: u32,
}

impl Group {
    fn find(&self, slot: Slot) -> Result<usize, usize> {
        self.shares.binary_search_by_key(&slot, |share| share.slot as Slot)
    }
}

impl GroupIndex {
    /// Returns the key of a group that is about to be given a task.
    pub(super) fn intern(&mut self, name: &str) -> usize {
        if let Some(&key) = self.by_name.get(name) {
            return key;
        }
        let name = Arc::<str>::from(name);
        let key = self.groups.insert(Group { name: name.clone(), shares: Vec::new() });
        self.by_name.insert(name, key);
        key
    }

    pub(super) fn add_task(&mut self, slot: Slot, hosted: &mut GroupKeys, key: usize) {
        let group = &mut self.groups[key];
        match group.find(slot) {
            Ok(at) => group.shares[at].tasks += 1,
            Err(at) => {
                group.shares.insert(at, TaskCount { slot: slot as u32, tasks: 1 });
                hosted.0.push(key as u32);
            }
        }
    }

    /// Returns false if the instance has no task of the group.
    pub(super) fn remove_task(&mut self, slot: Slot, hosted: &mut GroupKeys, name: &str) -> bool {
        let Some(&key) = self.by_name.get(name) else { return false };
        let group = &mut self.groups[key];
        let Ok(at) = group.find(slot) else { return false };
        group.shares[at].tasks -= 1;
        if group.shares[at].tasks == 0 {
            hosted.0.retain(|&other| other as usize != key);
            self.remove_share(slot, key);
        }
        true
    }

    pub(super) fn remove_instance(&mut self, slot: Slot, hosted: &GroupKeys) {
        hosted.0.iter().for_each(|&key| self.remove_share(slot, key as usize));
    }

    fn remove_share(&mut self, slot: Slot, key: usize) {
        let group = &mut self.groups[key];
        if let Ok(at) = group.find(slot) {
            group.shares.remove(at);
        }
        if group.shares.is_empty() {
            self.by_name.remove(&self.groups.remove(key).name);
        }
    }

    pub(super) fn names<'a>(&'a self, hosted: &'a GroupKeys) -> impl Iterator<Item = &'a str> {
        hosted.0.iter().map(|&key| &*self.groups[key as usize].name)
    }

    /// Returns each instance that holds tasks of the group, with their number.
    pub(crate) fn shares(&self, name: &str) -> impl Iterator<Item = (Slot, u32)> {
        let shares = self.by_name.get(name).map_or(&[][..], |&key| &self.groups[key].shares);
        shares.iter().map(|share| (share.slot as Slot, share.tasks))
    }

    pub(super) fn tasks_on(&self, slot: Slot, name: &str) -> u32 {
        let group = self.by_name.get(name).map(|&key| &self.groups[key]);
        group.and_then(|group| Some(group.shares[group.find(slot).ok()?].tasks)).unwrap_or(0)
    }

    /// Adds to `set` the instances with a group that `predicate` selects.
    pub(crate) fn add_hosts(&self, predicate: &Predicate, set: &mut FixedBitSet) {
        let add = |name: &str| self.shares(name).for_each(|(slot, _)| set.insert(slot));
        match predicate.listed() {
            Some(names) => names.for_each(add),
            None => {
                self.by_name.keys().map(|name| &**name).filter(|name| predicate.selects(name)).for_each(add)
            }
        }
    }
}
