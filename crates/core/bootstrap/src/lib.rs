//! User data that turns a machine into a node, and a checker for anyone's user data.
//!
//! A [`Plan`] says what a node is to be. It holds no secret and can be stored. A [`Join`] holds what
//! changes from launch to launch. [`render`] makes user data of the two. Nothing here does I/O.

pub mod check;
mod commands;
mod error;
mod join;
mod names;
mod plan;
mod platform;
mod render;

pub use commands::{PowerShell, Shell};
pub use error::Error;
pub use join::{Digest, Join, ProgramUrl, ServerUrl};
pub use plan::{
    Change, LinuxFormat, LinuxStep, Plan, Program, PullBehavior, Recipe, Settings, Target, WindowsFormat,
    WindowsStep, check_name,
};
pub use platform::Platform;
pub use render::{UserData, powershell_module, render};
