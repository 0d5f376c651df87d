//! Node groups: their operations, and the running of their drivers.
//!
//! The control core decides which machines come and go. Only programs that the server was configured
//! with are ever run: a group's file names one, and can give it nothing but JSON on standard input.

mod operations;
mod runner;
pub mod shapes;
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use stowline_bootstrap::{Error, Join};
use stowline_groups::program::Program;
use stowline_trust::certificate::{self, Fingerprint};
use stowline_trust::token;

pub(crate) use self::runner::run;
pub(crate) use self::stored::reseal;
use crate::api::Api;
use crate::api::table::{Route, routes};
use crate::{Config, secret};

// A driver acts with the server's own rights, so a key for some clusters may not choose its settings.
pub(crate) const ROUTES: &[Route] = &routes! {
    Admin Global shapes::PutNodeGroup => operations::put,
    Admin Global shapes::ScaleNodeGroup => operations::scale,
    Admin Global shapes::DeleteNodeGroup => operations::delete,
    Read Global shapes::ListNodeGroups => operations::list,
    Read Global shapes::DescribeNodeGroup => operations::describe,
};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// By the name that a group's file gives.
    pub drivers: BTreeMap<String, Program>,
}

pub(crate) struct Groups {
    drivers: BTreeMap<String, Program>,
    /// Those for which there is a program to hand to new nodes.
    platforms: BTreeSet<String>,
}

impl Groups {
    pub(crate) fn new(config: &Config) -> Self {
        let own = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH.replace("aarch64", "arm64"));
        let given = config.programs.iter().map(|(platform, _)| platform.clone());
        Self { drivers: config.drivers.drivers.clone(), platforms: given.chain([own]).collect() }
    }

    fn program(&self, name: &str) -> Result<&Program, String> {
        self.drivers.get(name).ok_or_else(|| {
            let path = if stowline_groups::BUILT_IN_DRIVERS.contains(&name) { "" } else { "=PATH" };
            format!("The server has no driver named {name}; start it with --driver {name}{path}.")
        })
    }
}

/// With a fresh token, which is worth nothing until the core is told of it.
pub(crate) fn join(api: &Api) -> Result<Join, Error> {
    let ca = api.front.ca.as_ref();
    let token = token::compose(secret::random(), ca.map(|ca| Fingerprint::of(ca)));
    Ok(Join {
        ca_pem: ca.map(|ca| certificate::to_pem(std::slice::from_ref(ca))),
        ..Join::new(api.front.url.parse()?, token)
    })
}
