//! Reads a group's file, and reports on it by line. The CLI and the server both validate with this module.

mod drivers;
mod problems;
mod recipe;
mod schema;

use std::num::NonZeroU32;

use stowline_bootstrap::{Error, Join, Plan, Program, Settings, Target, check_name};
use stowline_definition::file::{Checked, read_as};
use stowline_model::platform::{LINUX_FAMILY, OsType, WINDOWS_FAMILIES};
use stowline_model::resources::{CpuUnits, Mebibytes};

use self::drivers::ExternalSettings;
use self::problems::Problems;
use self::schema::File;
use crate::protocol::Node;
use crate::{Driver, Group, Launcher, ec2, local};

const MAX_MACHINES: u32 = 10_000;
const MAX_GPUS: u32 = 64;
const MAX_AMOUNT: u32 = 1 << 30;
/// The driver's settings are limited because each machine keeps a copy of them.
const MAX_SETTINGS_BYTES: usize = 32 << 10;
const DAY: u32 = 24 * 3600;
const DRIVER_SECONDS: u32 = 300;
/// The server gives a job out again if it has had no answer for 15 minutes.
const MAX_DRIVER_SECONDS: u32 = 600;

/// Reads a group. `name` is shown in findings. User data is rendered once with `join`, to check that it can
/// be.
pub fn read(name: &str, bytes: &[u8], join: &Join) -> Result<Group, Box<Checked>> {
    fn typed<S: drivers::Settings>(name: &str, bytes: &[u8], join: &Join) -> Result<Group, Box<Checked>> {
        read_as(name, bytes, |file: File<S>| {
            let mut problems = Problems::default();
            let group = file.group(join, &mut problems);
            group.filter(|_| problems.0.is_empty()).ok_or(problems.0)
        })
    }
    match read_as(name, bytes, |file: File<ExternalSettings>| Ok(file.driver.name))?.as_deref() {
        Some(local::NAME) => typed::<local::Settings>(name, bytes, join),
        Some(ec2::NAME) => typed::<ec2::Settings>(name, bytes, join),
        _ => typed::<ExternalSettings>(name, bytes, join),
    }
}

impl<S: drivers::Settings> File<S> {
    /// Builds the group. Whenever it returns `None`, a problem has been added.
    fn group(&self, join: &Join, problems: &mut Problems) -> Option<Group> {
        let name = problems.required("name", self.name.as_ref(), "what to call the group");
        name.and_then(|name| problems.check("name", check_name("the group name", name)));
        let cluster = self.cluster.as_deref().unwrap_or("default");
        problems.check("cluster", check_name("the cluster name", cluster));
        let maximum = problems.required("maximum", self.maximum, "the most machines that it may have");
        let maximum = problems.count("maximum", maximum, 0..=MAX_MACHINES);
        let minimum = problems.count("minimum", self.minimum, 0..=maximum.unwrap_or(MAX_MACHINES));
        let timeouts = &self.timeouts;
        let join_seconds = problems.seconds("timeouts.join", timeouts.join.as_deref(), 1..=DAY);
        let idle_seconds = problems.seconds("timeouts.idle", timeouts.idle.as_deref(), 0..=DAY);
        let wait_seconds =
            problems.seconds("timeouts.provisioning", timeouts.provisioning.as_deref(), 1..=DAY);
        let driver = self.driver(cluster, problems);
        let launcher = self.os(problems).and_then(|os| self.launcher(os, cluster, problems))?;
        if !problems.0.is_empty() {
            return None;
        }
        let warnings = problems.check("bootstrap", launcher.plan.validate())?;
        problems.check("bootstrap", launcher.user_data(join))?;
        Some(Group {
            name: name?.clone(),
            minimum: minimum.unwrap_or(0),
            maximum: maximum?,
            join_seconds,
            idle_seconds,
            wait_seconds,
            driver: driver?,
            launcher,
            warnings,
        })
    }

    fn os(&self, problems: &mut Problems) -> Option<OsType> {
        let written = problems.required("os", self.os.as_deref(), "linux or windows")?;
        let os =
            [OsType::Linux, OsType::Windows].into_iter().find(|os| written.eq_ignore_ascii_case(os.as_str()));
        problems.check("os", os.ok_or("os must be linux or windows"))
    }

    fn driver(&self, cluster: &str, problems: &mut Problems) -> Option<Driver> {
        let seconds =
            problems.seconds("timeouts.driver", self.timeouts.driver.as_deref(), 1..=MAX_DRIVER_SECONDS);
        let meaning = "local, ec2, or a name that the server was given with --driver";
        let name = problems.required("driver.name", self.driver.name.clone(), meaning)?;
        if check_name("", &name).is_err() {
            problems
                .add("driver.name", format!("driver.name must be {meaning}, and never a path or a command"));
        }
        let settings = problems.check("driver.settings", serde_json::to_value(&self.driver.settings))?;
        if settings.to_string().len() > MAX_SETTINGS_BYTES {
            problems
                .add("driver.settings", format!("driver.settings is over {} KiB", MAX_SETTINGS_BYTES >> 10));
        }
        Some(Driver {
            name,
            cluster: cluster.to_owned(),
            timeout_seconds: seconds.unwrap_or(DRIVER_SECONDS),
            settings,
        })
    }

    fn node(&self, os: OsType, problems: &mut Problems) -> Option<Node> {
        let written = &self.node;
        let mut amount = |path, value, meaning| {
            let value = problems.required(path, value, meaning);
            problems.count(path, value, 1..=MAX_AMOUNT)
        };
        let cpu =
            amount("node.cpu", written.cpu, "the CPU units that a node offers, 1024 for each processor");
        let memory = amount("node.memory", written.memory, "the MiB that a node offers");
        let gpus = problems.count("node.gpus", written.gpus, 0..=MAX_GPUS);
        let architecture =
            match &*written.architecture.as_deref().unwrap_or(S::ARCHITECTURE).to_ascii_lowercase() {
                "x86_64" | "amd64" => Ok("x86_64"),
                "arm64" | "aarch64" if os == OsType::Linux => Ok("arm64"),
                _ => Err("node.architecture must be x86_64, or on Linux arm64"),
            };
        let architecture = problems.check("node.architecture", architecture);
        let (families, usual) = match os {
            OsType::Linux => (&[LINUX_FAMILY][..], Some(LINUX_FAMILY)),
            OsType::Windows => (&WINDOWS_FAMILIES[..], None),
        };
        let given = written.os_family.as_deref().or(usual);
        let family =
            families.iter().find(|family| given.is_some_and(|given| given.eq_ignore_ascii_case(family)));
        let choices =
            || format!("a {} group must have the node.osFamily {}", os.as_str(), families.join(" or "));
        let family = problems.check("node.osFamily", family.ok_or_else(choices));
        Some(Node {
            os,
            os_family: (*family?).to_owned(),
            architecture: architecture?.to_owned(),
            cpu: CpuUnits(cpu?),
            memory: Mebibytes(memory?),
            gpus: gpus.unwrap_or(0),
            attributes: written.attributes.clone(),
        })
    }

    /// Builds the agent's settings. They hold the declared sizes, so that a real node offers what scaling
    /// planned with.
    fn settings(&self, node: Option<&Node>, problems: &mut Problems) -> Settings {
        let written = &self.node;
        let settings = Settings {
            attributes: written.attributes.clone(),
            logging_drivers: written.logging_drivers.iter().cloned().collect(),
            image_pull_behavior: problems
                .parse("node.imagePullBehavior", written.image_pull_behavior.as_deref()),
            block_instance_metadata: written.block_instance_metadata,
            allow_host_processes: written.allow_host_processes,
            cpu: node.map(|node| node.cpu),
            memory: node.map(|node| node.memory),
            all_gpus: node.is_some_and(|node| node.gpus > 0),
            ..Settings::default()
        };
        if let Err(error) = settings.validate() {
            use stowline_model::attribute::InvalidAttribute::{Name, Value};
            let path = match &error {
                Error::Attribute(Name(name) | Value { name, .. }) => format!("node.attributes.{name}"),
                Error::Value { value, .. } if settings.attributes.contains_key(value) => {
                    format!("node.attributes.{value}")
                }
                _ => "node.loggingDrivers".to_owned(),
            };
            problems.add(&path, error);
        }
        settings
    }

    fn launcher(&self, os: OsType, cluster: &str, problems: &mut Problems) -> Option<Launcher> {
        let written = &self.bootstrap;
        let node = self.node(os, problems);
        let target = match os {
            OsType::Linux => Target::Linux(recipe::read(os, written, problems)),
            OsType::Windows => Target::Windows(recipe::read(os, written, problems)),
        };
        let url = problems.parse("bootstrap.programUrl", written.program_url.as_deref());
        let sha256 = problems.parse("bootstrap.programSha256", written.program_sha256.as_deref());
        if written.program_url.is_some() && written.program_sha256.is_none() {
            problems.add("bootstrap.programUrl", "bootstrap.programUrl needs bootstrap.programSha256");
        }
        let verify = problems.seconds("timeouts.verify", self.timeouts.verify.as_deref(), 1..=DAY);
        let mut plan = Plan {
            program: sha256.map(|sha256| Program { sha256, url }),
            settings: self.settings(node.as_ref(), problems),
            verify_timeout_seconds: verify.and_then(NonZeroU32::new),
            platform: problems.parse("bootstrap.platform", written.platform.as_deref()),
            ..Plan::new(cluster, target)
        };
        let mut changed = written.skip.iter().chain(written.replace.keys());
        if changed.any(|step| step.trim() == "configure") {
            problems.add(
                "bootstrap",
                "a group cannot do without the configure step, which gives a node its token",
            );
        }
        self.driver.settings.apply_to_plan(&mut plan, problems);
        let server = problems.parse("bootstrap.server", written.server.as_deref());
        Some(Launcher { plan, server, node: node? })
    }
}
