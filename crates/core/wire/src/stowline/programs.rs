//! The listing of the executables that a server hands to new nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/programs";
pub const PLATFORMS: [&str; 3] = [LINUX_X86_64, LINUX_ARM64, WINDOWS_X86_64];
pub const LINUX_X86_64: &str = "linux-x86_64";
pub const LINUX_ARM64: &str = "linux-arm64";
pub const WINDOWS_X86_64: &str = "windows-x86_64";

/// The listing has one of these for each platform.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Program {
    pub sha256: String,
    pub size: u64,
}

pub type Listing = BTreeMap<&'static str, Program>;
