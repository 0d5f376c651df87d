//! The settings of a container that only mean something to a container engine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::resources::Mebibytes;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DockerOptions {
    pub labels: BTreeMap<String, String>,
    pub hostname: Option<String>,
    pub user: Option<String>,
    pub disable_networking: bool,
    pub privileged: bool,
    pub read_only_root: bool,
    pub interactive: bool,
    pub terminal: bool,
    pub init: bool,
    pub dns_servers: Vec<String>,
    pub dns_search_domains: Vec<String>,
    pub extra_hosts: Vec<ExtraHost>,
    pub security_options: Vec<String>,
    pub ulimits: Vec<Ulimit>,
    pub sysctls: BTreeMap<String, String>,
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub devices: Vec<Device>,
    pub tmpfs: Vec<Tmpfs>,
    pub shared_memory: Option<Mebibytes>,
    pub max_swap: Option<Mebibytes>,
    pub swappiness: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtraHost {
    pub name: String,
    pub address: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ulimit {
    pub name: String,
    pub soft: i64,
    pub hard: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub host_path: String,
    pub container_path: String,
    /// The permissions are some of the letters `r`, `w` and `m`.
    pub permissions: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tmpfs {
    pub path: String,
    pub size: Mebibytes,
    pub options: Vec<String>,
}
