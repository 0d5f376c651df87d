//! Both runtimes, against a real engine and real processes.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "helpers fail the test that called them")]

mod adoption;
mod containers;
mod contract;
mod engine;
mod exec;
mod node;
mod pins;
mod processes;
mod pulls;
mod sharing;
