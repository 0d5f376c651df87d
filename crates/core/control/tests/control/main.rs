//! The control core, driven with a virtual clock and a store that is a few maps.

#![allow(clippy::unwrap_used)]

mod accounting;
mod cloud;
mod continuity;
mod daemons;
mod failures;
mod found;
mod health;
mod lab;
mod links;
mod machines;
mod pins;
mod random_walk;
mod retention;
mod rolling;
mod scaling;
mod service_walk;
mod services;
mod stateful;
mod strategies;
mod world;
