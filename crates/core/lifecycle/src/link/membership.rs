//! What a node remembers of the store that it has joined.

use serde::{Deserialize, Serialize};
use stowline_model::id::StoreIdentity;
use stowline_model::link::{Hello, StorePosition, Welcome};

/// A node's record of the store that it has joined. It is stored, so a field may be added but never renamed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    #[serde(flatten)]
    pub store: StoreIdentity,
    /// The number of times that the node has been told that the store went back in time.
    #[serde(default)]
    pub rewinds: u32,
    /// The position of the latest orders. It must be stored no later than they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<StorePosition>,
}

impl Membership {
    /// Puts the store's id and position into a hello, if the node has joined a store.
    pub fn introduce(membership: Option<&Self>, rest: Hello) -> Hello {
        let store = membership.map(|membership| membership.store.id.clone());
        Hello { store, seen: membership.and_then(|membership| membership.seen), ..rest }
    }

    /// Returns the membership that a welcome leads to. Store it before acting on any order that follows.
    pub fn after(earlier: Option<&Self>, welcome: &Welcome) -> Self {
        let (rewinds, seen) = earlier.map_or((0, None), |earlier| (earlier.rewinds, earlier.seen));
        Self { store: welcome.store.clone(), rewinds: rewinds.wrapping_add(welcome.rewound.into()), seen }
    }

    /// Returns the incarnation to give [`crate::roster::Roster::connect`], and to store with each task. A store that
    /// went back in time keeps its own incarnation, so the node counts a new one, and the roster then acts as after a
    /// restore.
    pub fn incarnation(&self) -> String {
        match self.rewinds {
            0 => self.store.incarnation.clone(),
            rewinds => format!("{}+{rewinds}", self.store.incarnation),
        }
    }
}

/// So many refusals take about half a minute, by when a leader that was deposed has found that out.
const REFUSALS_OF_AN_EARLIER_EPOCH: u32 = 12;

/// The latest leader that a node has heard from.
#[derive(Debug, Default)]
pub(crate) struct NewestLeader {
    incarnation: String,
    pub(crate) epoch: u64,
    refusals: u32,
}

impl NewestLeader {
    /// An earlier leader's orders are stale. Epochs begin again when a store is restored or goes back in time.
    /// A store may have lost epochs and no orders, so a leader that keeps welcoming the node is believed in the end.
    pub(crate) fn admits(&mut self, welcome: &Welcome) -> bool {
        let is_current = welcome.rewound
            || self.incarnation != welcome.store.incarnation
            || welcome.epoch >= self.epoch
            || self.refusals == REFUSALS_OF_AN_EARLIER_EPOCH;
        self.refusals += 1;
        if is_current {
            *self =
                Self { incarnation: welcome.store.incarnation.clone(), epoch: welcome.epoch, refusals: 0 };
        }
        is_current
    }
}
