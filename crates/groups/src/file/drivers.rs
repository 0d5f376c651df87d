//! What each kind of driver asks of a group.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use stowline_bootstrap::{Change, LinuxFormat, LinuxStep, Plan, Platform, Target, WindowsFormat};

use super::problems::Problems;
use crate::{ec2, local};

pub(super) trait Settings: Serialize + DeserializeOwned + Default {
    /// The machines' architecture, unless the file says otherwise.
    const ARCHITECTURE: &str = "x86_64";

    /// Fills in what the driver implies, and refuses what it cannot do.
    fn apply_to_plan(&self, _: &mut Plan, _: &mut Problems) {}
}

/// The settings of an external driver, which are not checked.
pub(super) type ExternalSettings = Map<String, Value>;

impl Settings for ExternalSettings {}

impl Settings for local::Settings {
    const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" };

    fn apply_to_plan(&self, plan: &mut Plan, problems: &mut Problems) {
        let Target::Linux(recipe) = &mut plan.target else {
            return problems.add("os", "the local driver starts only Linux hosts");
        };
        if recipe.format != LinuxFormat::Shell {
            problems.add("bootstrap.format", "a local host has no cloud-init, so the format must be shell");
        }
        if *plan.settings.block_instance_metadata.get_or_insert(false) {
            problems.add("node.blockInstanceMetadata", "a local host may not change this machine's firewall");
        }
        if let Some(commands) = problems.check("driver", local::SERVICE_STEP.parse()) {
            recipe.steps.entry(LinuxStep::Service).or_insert(Change::Replace(commands));
        }
        plan.platform.get_or_insert(Platform::Unlimited);
    }
}

impl Settings for ec2::Settings {
    fn apply_to_plan(&self, plan: &mut Plan, problems: &mut Problems) {
        for (member, fault) in self.faults() {
            problems.add(&format!("driver.settings.{member}"), format!("in driver.settings, {fault}"));
        }
        if *plan.platform.get_or_insert(Platform::Ec2) != Platform::Ec2 {
            problems.add("bootstrap.platform", "the platform of the ec2 driver is ec2");
        }
        if matches!(&plan.target, Target::Windows(recipe) if recipe.format == WindowsFormat::PowerShell) {
            problems.add(
                "bootstrap.format",
                "EC2 does not run bare PowerShell; use ec2launch-v1 or ec2launch-v2",
            );
        }
    }
}
