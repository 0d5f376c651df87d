//! The control core, driven with a virtual clock and a store that is a few maps.

#![allow(clippy::unwrap_used)]

mod accounting;
mod daemons;
mod lab;
mod links;
mod random_walk;
mod retention;
mod rolling;
mod service_walk;
mod services;
mod world;
