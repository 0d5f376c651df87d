//! The real binary, over real sockets, with real containers where an engine answers.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod api;
mod commands;
mod crashes;
mod ecs_config;
mod feeds;
mod formats;
mod harness;
mod ordering;
mod placement;
mod programs;
mod protocol;
mod run;
mod service;
mod services;
mod tasks;
mod tls;
mod tokens;
mod verify;
