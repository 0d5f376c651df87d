mod view;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use stowline_bootstrap::{Join, ServerUrl};
use stowline_groups::{Group, file};
use stowline_wire::stowline::groups::{
    DeleteNodeGroup, DescribeNodeGroup, ListNodeGroups, PutNodeGroup, ScaleNodeGroup,
};

use crate::options::Common;
use crate::verdict::{self, Finding, Severity, Verdict};
use crate::{files, terminal};

const EXAMPLE_SERVER: &str = "https://stowline.example:8470";
const EXAMPLE_TOKEN: &str = "TOKEN-MADE-AT-LAUNCH";

/// Manage node groups, whose machines are launched and terminated by a driver.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stowline example groups/local | stowline group apply -")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Validate a group's file, with no server.
    #[command(
        after_help = "Example:\n  stowline example groups/windows-ec2 | stowline group check --print -"
    )]
    Check {
        /// YAML or JSON. `-` is standard input.
        file: PathBuf,
        /// Print a machine's user data, with no CA and a placeholder for its token.
        #[arg(long)]
        print: bool,
        /// The server's URL in that user data.
        #[arg(long, value_name = "URL", default_value = EXAMPLE_SERVER)]
        server: ServerUrl,
        /// Print a JSON list, with the file's verdict and findings.
        #[arg(long, conflicts_with = "print")]
        json: bool,
    },
    /// Create a group, or change it. Machines that exist keep what they were launched with.
    #[command(after_help = "Example:\n  stowline example groups/local | stowline group apply -")]
    Apply {
        /// YAML or JSON. `-` is standard input.
        file: PathBuf,
        #[command(flatten)]
        common: Common,
    },
    /// List the groups.
    #[command(after_help = "Example:\n  stowline group list --cluster lab")]
    List {
        /// Only this cluster's [default: every cluster's]
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Show a group's machines and events.
    #[command(after_help = "Example:\n  stowline group show laptop")]
    Show {
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Set how many machines a group should have. Those that go are drained first.
    #[command(after_help = "Example:\n  stowline group scale laptop 3")]
    Scale {
        name: String,
        /// Between the group's minimum and maximum.
        count: u32,
        #[command(flatten)]
        common: Common,
    },
    /// Terminate a group's machines, and remove it.
    #[command(after_help = "Example:\n  stowline group delete laptop")]
    Delete {
        name: String,
        /// Stop the tasks on its nodes [default: refuse while there are any but daemons]
        #[arg(long)]
        force: bool,
        /// Forget its machines and leave them running, for a driver that is gone for good.
        #[arg(long, conflicts_with = "force")]
        abandon: bool,
        #[command(flatten)]
        common: Common,
    },
}

fn show<T: serde::Serialize + ?Sized>(common: &Common, value: &T, view: fn(&T) -> String) -> Result<()> {
    common.print(&value, &view(value))
}

/// Returns the group and the request that sends it, or else the findings, which have been shown.
fn load(path: &Path, join: &Join) -> Result<Result<(Group, PutNodeGroup), Vec<Finding>>> {
    let (name, bytes) = files::read(path)?;
    match file::read(&name, &bytes, join) {
        Ok(group) => {
            let file = stowline_definition::file::source(&bytes).map_err(|problem| anyhow!(problem))?;
            Ok(Ok((group, PutNodeGroup { file, file_name: Some(name) })))
        }
        Err(refused) => {
            terminal::note(refused.render(terminal::stderr_has_colour()).trim_end());
            Ok(Err(refused.findings.iter().map(Into::into).collect()))
        }
    }
}

fn check(path: &Path, join: &Join, print: bool, json: bool) -> Result<Vec<Finding>> {
    let group = match load(path, join)? {
        Ok((group, _)) => group,
        Err(findings) => return Ok(findings),
    };
    group.warnings.iter().for_each(|warning| terminal::warning(warning));
    if print {
        terminal::print(group.launcher.user_data(join)?.text.trim_end_matches('\n'))?;
    } else if !json {
        terminal::print(format_args!("node group {} is valid", group.name))?;
    }
    Ok(group.warnings.into_iter().map(|warning| Finding::new(Severity::Warning, warning)).collect())
}

pub(crate) async fn execute(args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Check { file, print, server, json } => {
            let findings = check(&file, &Join::new(server, EXAMPLE_TOKEN), print, json);
            return verdict::conclude(&[Verdict::new(&file, findings.inspect_err(terminal::error))], json);
        }
        Command::Apply { file, common } => {
            let join = Join::new(EXAMPLE_SERVER.parse()?, EXAMPLE_TOKEN);
            let Ok((_, request)) = load(&file, &join)? else { return Ok(ExitCode::FAILURE) };
            let put = common.connection.connect().await?.call(&request).await?;
            put.warnings.iter().for_each(|warning| terminal::warning(warning));
            show(&common, &put, view::applied)?;
        }
        Command::List { cluster, common } => {
            let client = common.connection.connect().await?;
            let mut request = Some(ListNodeGroups { cluster, ..Default::default() });
            let mut groups = Vec::new();
            while let Some(asked) = request {
                let page = client.call(&asked).await?;
                groups.extend(page.groups);
                request = page.next_token.map(|token| ListNodeGroups { next_token: Some(token), ..asked });
            }
            let none = "There are no node groups. `stowline group apply --help` shows how to make one.";
            common.list(&groups, &view::groups(&groups), none)?;
        }
        Command::Show { name, common } => {
            let client = common.connection.connect().await?;
            show(&common, &client.call(&DescribeNodeGroup { name }).await?, view::description)?;
        }
        Command::Scale { name, count, common } => {
            let client = common.connection.connect().await?;
            show(&common, &client.call(&ScaleNodeGroup { name, desired: count }).await?, view::scaled)?;
        }
        Command::Delete { name, force, abandon, common } => {
            let client = common.connection.connect().await?;
            show(&common, &client.call(&DeleteNodeGroup { name, force, abandon }).await?, view::deleted)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
