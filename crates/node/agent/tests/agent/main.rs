//! The agent against a scripted server, with real containers and real processes.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod health;
mod link;
mod logs;
mod node;
mod pulls;
mod secrets;
mod server;
mod shipping;
mod simulate;
mod tasks;
