//! The control core, driven with a virtual clock and a store that is a few maps.

#![allow(clippy::unwrap_used)]

mod accounting;
mod links;
mod random_walk;
mod retention;
mod world;
