//! Which instances hold which attribute. Each distinct name and value is stored once.

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use slab::Slab;
use stowline_model::attribute::Attributes;
use stowline_query::Predicate;

use super::slots::{Slot, SlotSet};

/// The attributes of one instance, as keys of [`AttributeIndex::pairs`] in the order of their names.
#[derive(Debug, Clone, Default)]
pub(super) struct AttributeKeys(Box<[u32]>);

#[derive(Debug, Clone, Default)]
pub(crate) struct AttributeIndex {
    columns: BTreeMap<Arc<str>, Column>,
    pairs: Slab<Pair>,
}

/// The pairs that share a name.
#[derive(Debug, Clone, Default)]
struct Column {
    valueless: Option<usize>,
    by_value: BTreeMap<Arc<str>, usize>,
}

/// An attribute's name and value. A pair is removed when its last holder is.
#[derive(Debug, Clone)]
struct Pair {
    name: Arc<str>,
    value: Option<Arc<str>>,
    holders: SlotSet,
}

impl AttributeIndex {
    pub(super) fn add(&mut self, slot: Slot, attributes: &Attributes) -> AttributeKeys {
        let hold = |(name, value): (&String, &Option<String>)| {
            let key = self.intern(name, value.as_deref());
            self.pairs[key].holders.insert(slot);
            key as u32
        };
        AttributeKeys(attributes.iter().map(hold).collect())
    }

    fn intern(&mut self, name: &str, value: Option<&str>) -> usize {
        let name = match self.columns.get_key_value(name) {
            Some((name, column)) => match value.map_or(column.valueless, |v| column.by_value.get(v).copied())
            {
                Some(key) => return key,
                None => Arc::clone(name),
            },
            None => name.into(),
        };
        let value = value.map(Arc::from);
        let key =
            self.pairs.insert(Pair { name: name.clone(), value: value.clone(), holders: SlotSet::new() });
        let column = self.columns.entry(name).or_default();
        match value {
            Some(value) => column.by_value.insert(value, key),
            None => column.valueless.replace(key),
        };
        key
    }

    pub(super) fn remove(&mut self, slot: Slot, held: &AttributeKeys) {
        for key in held.0.iter().map(|&key| key as usize) {
            self.pairs[key].holders.remove(slot);
            if !self.pairs[key].holders.is_empty() {
                continue;
            }
            let Pair { name, value, .. } = self.pairs.remove(key);
            let Some(column) = self.columns.get_mut(&name) else { continue };
            match value {
                Some(value) => column.by_value.remove(&value),
                None => column.valueless.take(),
            };
            if column.valueless.is_none() && column.by_value.is_empty() {
                self.columns.remove(&name);
            }
        }
    }

    pub(super) fn get(&self, held: &AttributeKeys, name: &str) -> Option<Option<&str>> {
        let at = held.0.binary_search_by(|&key| (*self.pairs[key as usize].name).cmp(name)).ok()?;
        Some(self.pairs[held.0[at] as usize].value.as_deref())
    }

    /// Adds the holders of `name` to `set`, or only those that `predicate` accepts. Each distinct value is
    /// tested once, however many instances hold it.
    pub(crate) fn add_holders(&self, name: &str, predicate: Option<&Predicate>, set: &mut FixedBitSet) {
        let Some(column) = self.columns.get(name) else { return };
        let add = |&key: &usize| self.pairs[key].holders.add_to(set);
        let Some(predicate) = predicate else {
            return column.valueless.iter().chain(column.by_value.values()).for_each(add);
        };
        match predicate.listed().filter(|_| !predicate.is_negated()) {
            Some(values) => values.filter_map(|value| column.by_value.get(value)).for_each(add),
            None => {
                let accepted =
                    column.by_value.iter().filter(|(value, _)| predicate.accepts(Some(Some(value))));
                accepted.map(|(_, key)| key).for_each(add);
            }
        }
    }

    /// Numbers the values of `name` from 1, and gives each of `slots` its value's number, or 0 if it has
    /// none. Also returns how many numbers there are, 0 included.
    pub(crate) fn buckets(&self, name: &str, slots: usize) -> (Vec<u32>, usize) {
        let mut buckets = vec![0; slots];
        let Some(column) = self.columns.get(name) else { return (buckets, 1) };
        for (bucket, &key) in (1..).zip(column.by_value.values()) {
            self.pairs[key].holders.for_each(|slot| buckets[slot] = bucket);
        }
        (buckets, column.by_value.len() + 1)
    }
}
