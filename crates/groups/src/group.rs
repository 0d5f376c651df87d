//! A group whose file has been validated, and what follows from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stowline_bootstrap::{Error, Join, Plan, ServerUrl, UserData, render};
use stowline_model::attribute::{self, capability};
use stowline_model::capacity::NodeShape;
use stowline_model::platform::OsType;
use stowline_model::resources::{Capacity, HostPort, PortRange, Protocol};

use crate::protocol::{Node, Request, VERSION};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub minimum: u32,
    pub maximum: u32,
    /// The join timeout. For this and the next two, `None` means the server's default.
    pub join_seconds: Option<u32>,
    pub idle_seconds: Option<u32>,
    pub wait_seconds: Option<u32>,
    pub driver: Driver,
    pub launcher: Launcher,
    pub warnings: Vec<String>,
}

/// What is needed to list and terminate machines. It is stored, so members are only ever added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Driver {
    pub name: String,
    pub cluster: String,
    pub timeout_seconds: u32,
    pub settings: Value,
}

/// What is needed, besides the [`Driver`], to launch a machine. It is stored too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launcher {
    pub plan: Plan,
    /// The server that nodes join. `None` means the URL that the server advertises.
    pub server: Option<ServerUrl>,
    pub node: Node,
}

impl Driver {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn request<Details>(&self, store: &str, group: &str, details: Details) -> Request<Details> {
        Request {
            version: VERSION,
            store: store.to_owned(),
            group: group.to_owned(),
            cluster: self.cluster.clone(),
            settings: self.settings.clone(),
            details,
        }
    }
}

impl Launcher {
    pub fn user_data(&self, join: &Join) -> Result<UserData, Error> {
        let server = self.server.as_ref().unwrap_or(&join.server).clone();
        render(&self.plan, &Join { server, ..join.clone() })
    }

    /// Returns what a node will offer, as far as the file decides it.
    pub fn shape(&self) -> NodeShape {
        let (node, settings) = (&self.node, &self.plan.settings);
        let (dynamic_ports, detailed) = match node.os {
            OsType::Linux => (PortRange { first: 32768, last: 60999 }, None),
            OsType::Windows => (PortRange { first: 49152, last: 65535 }, Some(&*node.os_family)),
        };
        let platform = [
            (attribute::OS_TYPE, Some(node.os.as_str())),
            (attribute::OS_FAMILY, Some(&*node.os_family)),
            (attribute::OS_TYPE_DETAILED, detailed),
            (attribute::CPU_ARCHITECTURE, Some(&*node.architecture)),
        ];
        let platform =
            platform.into_iter().filter_map(|(name, value)| Some((name.into(), Some(value?.into()))));
        let logging = settings.logging_drivers.iter().map(|name| capability::logging_driver(name));
        let host_processes = settings.allow_host_processes.then(|| capability::HOST_PROCESSES.to_owned());
        let mut attributes = node.attributes.clone();
        attributes.extend(platform.chain(logging.chain(host_processes).map(|name| (name, None))));
        let reserved = |&number| HostPort { protocol: Protocol::Tcp, number };
        let capacity = Capacity {
            cpu: node.cpu,
            memory: node.memory,
            gpus: (0..node.gpus).map(|index| index.to_string()).collect(),
            reserved_ports: node.os.reserved_tcp_ports().iter().map(reserved).collect(),
            dynamic_ports: dynamic_ports.count(),
            dynamic_range: None,
        };
        NodeShape { capacity, attributes }
    }
}
