//! The real binary, over real sockets, with real containers where an engine answers.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod access;
mod api;
mod awsvpc;
mod backup;
mod capacity;
mod commands;
mod compatibility;
mod console;
mod crashes;
mod deploy;
mod doctor;
mod durability;
mod ecs_config;
mod engine_faults;
mod everyday;
mod exec;
mod feeds;
mod formats;
mod groups;
mod harness;
mod identity;
mod image_pins;
mod key_file;
mod limits;
mod loading;
mod logs;
mod manual;
mod members;
mod metadata;
mod monitoring;
mod node_health;
mod ordering;
mod output;
mod overview;
mod pauses;
mod placement;
mod programs;
mod protocol;
mod replicas;
mod rollouts;
mod run;
mod secret_names;
mod secret_values;
mod secrets;
mod service;
mod services;
mod stateful;
mod task_limits;
mod tasks;
mod tls;
mod tokens;
mod verify;
mod why;
