//! The control core, driven with a virtual clock and a store that is a few maps.

#![allow(clippy::unwrap_used)]

mod accounting;
mod cloud_harness;
mod continuity;
mod daemons;
mod events;
mod failures;
mod health;
mod links;
mod machines;
mod node_state;
mod pins;
mod random_walk;
mod regressions;
mod retention;
mod rolling;
mod scaling;
mod service_harness;
mod service_walk;
mod services;
mod stateful;
mod strategies;
mod tables;
mod world;
