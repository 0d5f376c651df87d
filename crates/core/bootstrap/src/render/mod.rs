//! Turns a plan into user data: one script for each system, in the wrapper that the format names.

mod config;
mod linux;
mod windows;
mod wrap;

use std::fmt::Display;

pub use windows::powershell_module;

use crate::{Change, Digest, Error, Join, Plan, Platform, Recipe, Target, WindowsFormat};

#[derive(Clone, PartialEq, Eq)]
pub struct UserData {
    /// The user data, which holds the token and ends with a line feed.
    pub text: String,
    pub warnings: Vec<String>,
}

pub fn render(plan: &Plan, join: &Join) -> Result<UserData, Error> {
    let mut warnings = plan.validate()?;
    let certificates = join.certificates()?.filter(|_| join.server.has_tls());
    if join.server.has_tls() && certificates.is_none() {
        warnings.push("no CA is known, so the node's own trust store must accept the server".to_owned());
    }
    let node = RenderInput { plan, join, config: config::toml(plan, join)?, certificates };
    let (text, platforms, usual) = match &plan.target {
        Target::Linux(recipe) => {
            let text = wrap::linux(linux::script(&node, recipe), recipe.format, recipe.persist);
            (text, &linux::PLATFORMS.map(|(platform, _)| platform)[..], Platform::Ec2)
        }
        Target::Windows(recipe) => {
            let usual = match recipe.format {
                WindowsFormat::Ec2LaunchV1 | WindowsFormat::Ec2LaunchV2 => Platform::Ec2,
                WindowsFormat::CloudbaseInit => Platform::OpenStack,
                WindowsFormat::PowerShell => Platform::Unlimited,
            };
            let text = wrap::windows(windows::script(&node, recipe), recipe.format, recipe.persist);
            (text, &[windows::PLATFORM][..], usual)
        }
    };
    if plan.fetches() && platforms.iter().all(|platform| node.digest(platform).is_none()) {
        let cause = if join.programs.is_empty() {
            "no digest is known"
        } else {
            "the server has none for this system"
        };
        let detail = join.listing_failure.as_ref().map(|failure| format!(" ({failure})")).unwrap_or_default();
        warnings.push(format!(
            "the program's version is not pinned, since {cause}{detail}; a node takes what the server has when it boots"
        ));
    }
    let platform = plan.platform.unwrap_or(usual);
    if text.len() > platform.limit() {
        return Err(Error::TooLarge { platform, bytes: text.len() });
    }
    Ok(UserData { text, warnings })
}

/// A plan and a join that have been validated.
struct RenderInput<'a> {
    plan: &'a Plan,
    join: &'a Join,
    /// The agent's configuration file without the paths, which depend on the system.
    config: String,
    certificates: Option<String>,
}

impl RenderInput<'_> {
    fn digest(&self, platform: &str) -> Option<&Digest> {
        self.plan.program.as_ref().map(|program| &program.sha256).or_else(|| self.join.programs.get(platform))
    }

    /// Returns the download address that the plan names in place of the server's.
    fn custom_url(&self) -> Option<&str> {
        Some(self.plan.program.as_ref()?.url.as_ref()?.as_str())
    }

    fn programs_url(&self) -> String {
        format!("{}/programs", self.join.server.as_str())
    }

    /// Returns the server's CA, unless the program comes from another host, for which that CA does not vouch.
    fn download_certificates(&self) -> Option<&str> {
        let elsewhere = self.custom_url().is_some_and(|url| !url.starts_with(&self.programs_url()));
        self.certificates.as_deref().filter(|_| !elsewhere)
    }

    fn verify_flags(&self) -> String {
        self.plan.verify_timeout_seconds.map(|seconds| format!(" --timeout {seconds}s")).unwrap_or_default()
    }
}

enum Action<'a, Step, Commands> {
    BuiltIn(Step),
    Custom(&'a Commands),
}

/// Returns everything that runs, in order, under the name that a failure reports.
fn sequence<'a, Format: Default, Step: Ord + Copy + Display, Commands>(
    recipe: &'a Recipe<Format, Step, Commands>,
    steps: &[Step],
) -> Vec<(String, Action<'a, Step, Commands>)> {
    let custom = |name: &'static str, list: &'a [Commands]| {
        (1..).zip(list).map(move |(number, commands)| (format!("{name}-{number}"), Action::Custom(commands)))
    };
    let middle = steps.iter().filter_map(|step| match recipe.steps.get(step) {
        None => Some((step.to_string(), Action::BuiltIn(*step))),
        Some(Change::Replace(commands)) => Some((step.to_string(), Action::Custom(commands))),
        Some(Change::Skip) => None,
    });
    custom("before", &recipe.before).chain(middle).chain(custom("after", &recipe.after)).collect()
}
