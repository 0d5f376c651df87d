//! What a node is to be. Formats, steps and commands each have a type per system, so a plan that
//! mixes systems cannot be built or read.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use stowline_model::attribute::{self, Attributes, capability};
use stowline_model::resources::{CpuUnits, Mebibytes};

use crate::names::named;
use crate::{Digest, Error, Platform, PowerShell, ProgramUrl, Shell};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Plan {
    pub cluster: String,
    pub target: Target,
    /// The program to install. `None` means the server's current one.
    pub program: Option<Program>,
    #[serde(default)]
    pub settings: Settings,
    /// How long the verify step waits. `None` means the default of `stowline bootstrap verify`.
    pub verify_timeout_seconds: Option<NonZeroU32>,
    /// The platform whose size limit applies. `None` means the usual one for the format.
    pub platform: Option<Platform>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "os", rename_all = "kebab-case")]
pub enum Target {
    Linux(Recipe<LinuxFormat, LinuxStep, Shell>),
    Windows(Recipe<WindowsFormat, WindowsStep, PowerShell>),
}

/// The part of a plan that is written in one system's terms.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe<Format: Default, Step: Ord, Commands> {
    pub format: Format,
    /// Whether the script runs at every boot, not only the first.
    pub persist: bool,
    pub before: Vec<Commands>,
    pub steps: BTreeMap<Step, Change<Commands>>,
    pub after: Vec<Commands>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change<Commands> {
    Skip,
    Replace(Commands),
}

named! {
    #[derive(Default)]
    LinuxFormat, "format for Linux" {
        #[default]
        Shell = "shell",
        CloudConfig = "cloud-config",
        Mime = "mime",
    }
}

named! {
    #[derive(Default)]
    WindowsFormat, "format for Windows" {
        PowerShell = "powershell",
        #[default]
        Ec2LaunchV1 = "ec2launch-v1",
        Ec2LaunchV2 = "ec2launch-v2",
        CloudbaseInit = "cloudbase-init",
    }
}

named! {
    /// The built-in steps on Linux, in the order that they run.
    LinuxStep, "step on Linux" {
        Fetch = "fetch",
        Configure = "configure",
        Guard = "guard",
        Service = "service",
        Verify = "verify",
    }
}

named! {
    /// The built-in steps on Windows, in the order that they run. Windows has no way to guard instance
    /// metadata.
    WindowsStep, "step on Windows" {
        Fetch = "fetch",
        Configure = "configure",
        Service = "service",
        Verify = "verify",
    }
}

named! {
    PullBehavior, "pull behaviour" {
        Default = "default",
        Always = "always",
        Once = "once",
        PreferCached = "prefer-cached",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub sha256: Digest,
    /// Where to download the program. `None` means the server.
    pub url: Option<ProgramUrl>,
}

/// What goes into the agent's configuration file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub attributes: Attributes,
    pub logging_drivers: BTreeSet<String>,
    pub reserved_memory: Option<Mebibytes>,
    pub image_pull_behavior: Option<PullBehavior>,
    /// Whether containers are kept from instance metadata. `None` blocks it where that can be done, and warns
    /// elsewhere.
    pub block_instance_metadata: Option<bool>,
    pub allow_host_processes: bool,
    pub advertise_address: Option<String>,
    pub host_name: Option<String>,
    pub capacity_provider: Option<String>,
    /// The CPU to offer in place of what the machine has. `memory` does the same for memory.
    pub cpu: Option<CpuUnits>,
    pub memory: Option<Mebibytes>,
    /// Whether the node offers every GPU that the machine has.
    pub all_gpus: bool,
}

impl<Format: Default, Step: Ord, Commands> Default for Recipe<Format, Step, Commands> {
    fn default() -> Self {
        let (before, after) = (Vec::new(), Vec::new());
        Self { format: Format::default(), persist: false, before, steps: BTreeMap::new(), after }
    }
}

/// Which of the built-in steps run.
struct BuiltInSteps {
    fetch: bool,
    configure: bool,
    verify: bool,
}

impl Plan {
    pub fn new(cluster: impl Into<String>, target: Target) -> Self {
        Self {
            cluster: cluster.into(),
            target,
            program: None,
            settings: Settings::default(),
            verify_timeout_seconds: None,
            platform: None,
        }
    }

    /// Refuses bad values and options that would have no effect, and returns the warnings.
    pub fn validate(&self) -> Result<Vec<String>, Error> {
        check_name("the cluster name", &self.cluster)?;
        self.settings.validate()?;
        self.check_persistence()?;
        let built_in_steps = self.built_in_steps();
        let settings = Settings { block_instance_metadata: None, ..self.settings.clone() };
        for (given, option, runs, step) in [
            (self.program.is_some(), "the choice of program", built_in_steps.fetch, "fetch"),
            (
                settings != Settings::default(),
                "a setting of the agent",
                built_in_steps.configure,
                "configure",
            ),
            (self.verify_timeout_seconds.is_some(), "the verify timeout", built_in_steps.verify, "verify"),
        ] {
            if given && !runs {
                let reason = format!("the {step} step is skipped or replaced");
                return Err(Error::CannotHonour { option, reason });
            }
        }
        let mut warnings = Vec::from_iter(self.check_guard()?);
        if !built_in_steps.configure {
            warnings.push("without the configure step, the cluster and the token are not written".to_owned());
        }
        if built_in_steps.verify && self.skips_service() {
            warnings
                .push("without the service step, verify fails unless something else starts the agent".into());
        }
        Ok(warnings)
    }

    /// Whether the agent is told to keep containers from instance metadata.
    pub(crate) fn guards_metadata(&self) -> bool {
        self.settings.block_instance_metadata != Some(false) && self.why_guard_is_impossible().is_none()
    }

    /// Whether the built-in step downloads the program.
    pub fn fetches(&self) -> bool {
        self.built_in_steps().fetch
    }

    fn why_guard_is_impossible(&self) -> Option<&'static str> {
        match &self.target {
            Target::Windows(_) => Some("Windows has no supported way to do so"),
            Target::Linux(recipe) if recipe.steps.contains_key(&LinuxStep::Guard) => {
                Some("the guard step is skipped or replaced")
            }
            Target::Linux(_) => {
                (!self.built_in_steps().configure).then_some("the configure step is skipped or replaced")
            }
        }
    }

    fn check_guard(&self) -> Result<Option<String>, Error> {
        let chosen =
            matches!(&self.target, Target::Linux(recipe) if recipe.steps.contains_key(&LinuxStep::Guard));
        match (self.settings.block_instance_metadata, self.why_guard_is_impossible()) {
            (Some(true), Some(reason)) => {
                Err(Error::CannotHonour { option: "blocking instance metadata", reason: reason.to_owned() })
            }
            (None, Some(reason)) if !chosen => Ok(Some(format!(
                "containers are not kept from instance metadata, where they can read this user data: {reason}"
            ))),
            _ => Ok(None),
        }
    }

    fn check_persistence(&self) -> Result<(), Error> {
        let reason = match &self.target {
            Target::Linux(Recipe { persist: true, format: LinuxFormat::Shell, .. }) => {
                "a plain shell script runs once; use the format cloud-config or mime"
            }
            Target::Windows(Recipe { persist: true, format: WindowsFormat::PowerShell, .. }) => {
                "a plain PowerShell script runs once; use ec2launch-v1, ec2launch-v2 or cloudbase-init"
            }
            Target::Linux(_) | Target::Windows(_) => return Ok(()),
        };
        Err(Error::CannotHonour { option: "persist", reason: reason.to_owned() })
    }

    fn built_in_steps(&self) -> BuiltInSteps {
        let [fetch, configure, verify] = match &self.target {
            Target::Linux(recipe) => [LinuxStep::Fetch, LinuxStep::Configure, LinuxStep::Verify]
                .map(|step| !recipe.steps.contains_key(&step)),
            Target::Windows(recipe) => [WindowsStep::Fetch, WindowsStep::Configure, WindowsStep::Verify]
                .map(|step| !recipe.steps.contains_key(&step)),
        };
        BuiltInSteps { fetch, configure, verify }
    }

    fn skips_service(&self) -> bool {
        match &self.target {
            Target::Linux(recipe) => recipe.steps.get(&LinuxStep::Service) == Some(&Change::Skip),
            Target::Windows(recipe) => recipe.steps.get(&WindowsStep::Service) == Some(&Change::Skip),
        }
    }
}

/// Checks ECS's rule for the names of clusters and capacity providers.
pub fn check_name(what: &'static str, name: &str) -> Result<(), Error> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if (1..=255).contains(&name.len()) && name.bytes().all(allowed) {
        Ok(())
    } else {
        Err(Error::value(what, name, "must be 1 to 255 letters, digits, hyphens or underscores"))
    }
}

impl Settings {
    /// Applies the agent's own rules early, so that a mistake does not cost a launch.
    pub fn validate(&self) -> Result<(), Error> {
        if let Some(provider) = &self.capacity_provider {
            check_name("the capacity provider", provider)?;
        }
        let mut custom = 0;
        for (name, value) in &self.attributes {
            attribute::validate(name, value.as_deref())?;
            custom += usize::from(attribute::is_custom(name));
            let descriptive = attribute::BUILT_IN.contains(&name.as_str())
                && !name.starts_with("ecs.os-")
                && name != attribute::CPU_ARCHITECTURE;
            if !attribute::is_custom(name) && !descriptive {
                let problem = "cannot be set, since the agent works out the platform and capabilities itself";
                return Err(Error::value("the attribute", name, problem));
            }
            if custom > attribute::MAX_CUSTOM {
                return Err(Error::value("the attribute", name, "is one more than a node may have"));
            }
        }
        for driver in &self.logging_drivers {
            if driver.is_empty() || attribute::validate(&capability::logging_driver(driver), None).is_err() {
                return Err(Error::value("the logging driver", driver, "must be a name such as syslog"));
            }
        }
        for (what, value) in
            [("the advertised address", &self.advertise_address), ("the host name", &self.host_name)]
        {
            if let Some(value) =
                value.as_ref().filter(|value| value.trim().is_empty() || value.contains(char::is_control))
            {
                return Err(Error::value(what, value, "must be one line of text"));
            }
            if let Some(value) = value.as_ref().filter(|value| value.len() > 255) {
                return Err(Error::value(what, value, "must be at most 255 bytes"));
            }
        }
        Ok(())
    }
}
