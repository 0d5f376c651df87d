//! The lifecycle on a virtual clock, against a scripted runtime.
#![allow(clippy::unwrap_used)]

mod cases;
mod checker;
mod handover;
mod log_router;
mod random;
mod rules;
mod script;
mod world;
