//! The operations of ECS, served in this process. Tests that need a node are among those of the whole program.

#![allow(clippy::unwrap_used)]

mod clusters;
mod definitions;
mod services;

use stowline_gateway::Services;

const SERVICES: Services = Services(&[&stowline_ecs::Ecs]);

const INVALID: &str = "InvalidParameterException";
