use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use stowline_bootstrap::{
    Change, Digest, Error, Join, Plan, Platform, Program, ProgramUrl, PullBehavior, Recipe, ServerUrl,
    Settings, Target, render,
};
use stowline_definition::file::{MAX_FILE_BYTES, decode};
use stowline_model::resources::Mebibytes;
use stowline_trust::{is_host, token};

use crate::{files, options, server_facts, terminal};

const USAGE_ERROR: u8 = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Os {
    Linux,
    Windows,
}

/// Write user data that installs the agent and joins a cluster.
///
/// The steps are fetch, configure, guard (Linux only), service and verify. COMMANDS are bash on Linux and
/// PowerShell on Windows; `file://PATH` reads them from a file.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline bootstrap render --os windows --cluster lab \\\n    \
    --server https://stowline.example:8470 --token \"$(stowline token create --cluster lab)\"")]
pub(crate) struct Args {
    /// The node's operating system.
    #[arg(long, ignore_case = true)]
    os: Os,
    /// Linux: shell (default), cloud-config, mime. Windows: ec2launch-v1 (default), ec2launch-v2,
    /// cloudbase-init, powershell.
    #[arg(long)]
    format: Option<String>,
    /// The cluster to join.
    #[arg(long, value_name = "NAME", default_value = "default")]
    cluster: String,
    /// The server, as the node reaches it.
    #[arg(long, value_name = "URL")]
    server: ServerUrl,
    /// From `stowline token create`.
    #[arg(long)]
    token: String,
    /// The CA to embed [default: the server's, checked against the token]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Whose size limit holds: ec2, openstack, azure, gce or none [default: the usual one for the format]
    #[arg(long)]
    platform: Option<Platform>,
    /// Print an object with `userData` and `warnings`.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    steps: Steps,
    #[command(flatten)]
    node: Node,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Steps")]
struct Steps {
    /// Run these before the first step. Repeatable.
    #[arg(long, value_name = "COMMANDS")]
    before: Vec<String>,
    /// Run these after the last step. Repeatable.
    #[arg(long, value_name = "COMMANDS")]
    after: Vec<String>,
    /// Leave a step out. Repeatable.
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    skip: Vec<String>,
    /// Run these in place of a step. Repeatable.
    #[arg(long, value_name = "STEP=COMMANDS")]
    replace: Vec<String>,
    /// Run at every boot, not only the first.
    #[arg(long)]
    persist: bool,
    /// Fetch the program from here, not from the server.
    #[arg(long, value_name = "URL", requires = "program_sha256")]
    program_url: Option<ProgramUrl>,
    /// The program to install [default: the one that the server has now]
    #[arg(long, value_name = "HEX")]
    program_sha256: Option<Digest>,
    /// How long to wait for the node to connect [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    verify_timeout: Option<NonZeroU32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Node")]
struct Node {
    /// An attribute for placement constraints. Repeat it, or separate several with commas.
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',', value_parser = options::attribute)]
    attribute: Vec<(String, Option<String>)>,
    /// A logging driver to advertise. Repeatable.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    logging_driver: Vec<String>,
    /// Memory to keep back from placement.
    #[arg(long, value_name = "MIB")]
    reserved_memory: Option<u32>,
    /// default, always, once or prefer-cached.
    #[arg(long, value_name = "BEHAVIOR")]
    image_pull_behavior: Option<PullBehavior>,
    /// Keep containers from instance metadata [default: true on Linux; Windows cannot]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    block_instance_metadata: Option<bool>,
    /// Accept the image stowline://host, whose commands run with no isolation.
    #[arg(long)]
    allow_host_processes: bool,
    /// Where the node's published ports are reached.
    #[arg(long, value_name = "HOST")]
    advertise_address: Option<String>,
    /// The node's ec2InstanceId [default: the machine's host name]
    #[arg(long, value_name = "NAME")]
    host_name: Option<String>,
    /// The capacity provider that covers the node.
    #[arg(long, value_name = "NAME")]
    capacity_provider: Option<String>,
}

fn seconds(text: &str) -> Result<NonZeroU32, String> {
    let seconds = u32::try_from(options::duration(text)?.as_secs()).ok();
    seconds.and_then(NonZeroU32::new).ok_or_else(|| "it must be at least 1s".to_owned())
}

fn commands<Commands: FromStr<Err = Error>>(given: &str) -> Result<Commands> {
    if !given.starts_with("file://") {
        return Ok(given.parse()?);
    }
    let (name, bytes) = files::read(Path::new(given))?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{name} is too large for user data");
    decode(&bytes).map_err(|error| anyhow!(error)).and_then(|text| Ok(text.parse()?)).context(name)
}

impl Steps {
    fn recipe<Format, Step, Commands>(&self, format: Option<&str>) -> Result<Recipe<Format, Step, Commands>>
    where
        Format: FromStr<Err = Error> + Default,
        Step: FromStr<Err = Error> + Ord,
        Commands: FromStr<Err = Error>,
    {
        let all = |given: &[String], flag| {
            given.iter().map(|text| commands(text)).collect::<Result<_>>().context(flag)
        };
        let mut recipe = Recipe {
            format: format.map(str::parse).transpose()?.unwrap_or_default(),
            persist: self.persist,
            before: all(&self.before, "in --before")?,
            after: all(&self.after, "in --after")?,
            ..Recipe::default()
        };
        for step in &self.skip {
            recipe.steps.insert(step.parse()?, Change::Skip);
        }
        for given in &self.replace {
            let (name, text) = given.split_once('=').context("--replace takes STEP=COMMANDS")?;
            let step = name.parse()?;
            let change = Change::Replace(commands(text).with_context(|| format!("in --replace {name}"))?);
            ensure!(
                recipe.steps.insert(step, change).is_none(),
                "the {name} step is skipped or replaced twice"
            );
        }
        Ok(recipe)
    }
}

impl Args {
    fn plan(&self) -> Result<Plan> {
        let Self { steps, node, .. } = self;
        let target = match self.os {
            Os::Linux => Target::Linux(steps.recipe(self.format.as_deref())?),
            Os::Windows => Target::Windows(steps.recipe(self.format.as_deref())?),
        };
        let plan = Plan {
            cluster: self.cluster.clone(),
            target,
            program: steps
                .program_sha256
                .clone()
                .map(|sha256| Program { sha256, url: steps.program_url.clone() }),
            settings: Settings {
                attributes: node.attribute.iter().cloned().collect(),
                logging_drivers: node.logging_driver.iter().cloned().collect(),
                reserved_memory: node.reserved_memory.map(Mebibytes),
                image_pull_behavior: node.image_pull_behavior,
                block_instance_metadata: node.block_instance_metadata,
                allow_host_processes: node.allow_host_processes,
                advertise_address: node.advertise_address.clone(),
                host_name: node.host_name.clone(),
                capacity_provider: node.capacity_provider.clone(),
                ..Settings::default()
            },
            verify_timeout_seconds: steps.verify_timeout,
            platform: self.platform,
        };
        plan.validate()?;
        if let Some(address) = &node.advertise_address {
            ensure!(is_host(address), "--advertise-address {address:?} must be a host name or an IP address");
        }
        Ok(plan)
    }
}

fn refuse(error: impl Into<anyhow::Error>) -> ExitCode {
    terminal::error(&error.into());
    USAGE_ERROR.into()
}

pub(super) async fn execute(args: Args) -> Result<ExitCode> {
    let plan = match args.plan() {
        Ok(plan) => plan,
        Err(error) => return Ok(refuse(error)),
    };
    if token::is_damaged(&args.token) {
        return Ok(refuse(anyhow!(
            "the token is cut short or damaged; pass all that `stowline token create` printed"
        )));
    }
    let is_placeholder = !token::is_well_formed(&args.token);
    let facts = server_facts::fetch(args.server.as_str(), args.token.trim(), args.ca_file.as_deref()).await?;
    let mut join =
        Join { ca_pem: facts.ca_pem, listing_failure: facts.failure, ..Join::new(args.server, args.token) };
    for (platform, digest) in facts.programs {
        join.programs.insert(platform, digest.parse()?);
    }
    let mut user_data = match render(&plan, &join) {
        Ok(user_data) => user_data,
        Err(error) => return Ok(refuse(error)),
    };
    if is_placeholder {
        let warning = "the token is a placeholder, so a node cannot join until a real one takes its place";
        user_data.warnings.insert(0, warning.to_owned());
    }
    if args.json {
        let object = serde_json::json!({"userData": user_data.text, "warnings": user_data.warnings});
        terminal::print(terminal::json(&object)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    user_data.warnings.iter().for_each(|warning| terminal::warning(warning));
    terminal::print(user_data.text.trim_end_matches('\n'))?;
    Ok(ExitCode::SUCCESS)
}
