//! Sets of instances that stay small when they hold few.

use fixedbitset::FixedBitSet;

/// An instance's index in the fleet's columns and bitsets. It is reused after a removal.
pub(crate) type Slot = usize;

/// A list of this many slots is about as quick to merge as a bitset of a large fleet.
const MAX_LISTED: usize = 128;

#[derive(Debug, Clone)]
pub(super) enum SlotSet {
    Few(Vec<u32>),
    Many { bits: FixedBitSet, count: usize },
}

impl SlotSet {
    pub(super) const fn new() -> Self {
        Self::Few(Vec::new())
    }

    /// Adds `slot`, which must be absent.
    pub(super) fn insert(&mut self, slot: Slot) {
        match self {
            Self::Few(slots) if slots.len() < MAX_LISTED => slots.push(slot as u32),
            Self::Few(slots) => {
                let bits = slots.iter().map(|&slot| slot as Slot).chain([slot]).collect();
                *self = Self::Many { bits, count: MAX_LISTED + 1 };
            }
            Self::Many { bits, count } => {
                bits.grow_and_insert(slot);
                *count += 1;
            }
        }
    }

    /// Removes `slot`, which must be present.
    pub(super) fn remove(&mut self, slot: Slot) {
        match self {
            Self::Few(slots) => slots.retain(|&other| other as Slot != slot),
            Self::Many { bits, count } => {
                bits.remove(slot);
                *count -= 1;
                if *count <= MAX_LISTED / 2 {
                    *self = Self::Few(bits.ones().map(|slot| slot as u32).collect());
                }
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Few(slots) if slots.is_empty())
    }

    /// Adds the slots to `set`, which must span the fleet.
    pub(super) fn add_to(&self, set: &mut FixedBitSet) {
        match self {
            Self::Few(slots) => slots.iter().for_each(|&slot| set.insert(slot as Slot)),
            Self::Many { bits, .. } => set.union_with(bits),
        }
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(Slot)) {
        match self {
            Self::Few(slots) => slots.iter().for_each(|&slot| visit(slot as Slot)),
            Self::Many { bits, .. } => bits.ones().for_each(visit),
        }
    }
}
