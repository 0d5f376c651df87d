//! The roster lives beside the lifecycle, so that the simulator runs it without the agent's I/O.

pub use stowline_lifecycle::roster::{Membership, Order, Roster};
