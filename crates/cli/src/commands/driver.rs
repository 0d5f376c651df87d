use std::io::Read;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use stowline_groups::ec2::Ec2;
use stowline_groups::local::Local;
use stowline_groups::protocol::{Request, VERSION};

use crate::{system, terminal};

const MAX_REQUEST_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Driver {
    /// Hosts are containers on this machine's Docker engine.
    Local,
    /// Machines are EC2 instances.
    Ec2,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verb {
    Launch,
    List,
    Terminate,
}

/// Run a built-in driver of node groups, as a server does.
///
/// Reads a JSON request from standard input, and prints a JSON reply.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  echo '{\"version\": 1, \"store\": \"ID\", \"group\": \"rack\", \
    \"cluster\": \"default\", \"settings\": {}}' |\n    stowline driver local list")]
pub(crate) struct Args {
    driver: Driver,
    verb: Verb,
}

fn request<Details: DeserializeOwned, Settings: DeserializeOwned>() -> Result<Request<Details, Settings>> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_REQUEST_BYTES, "the request is larger than {} MiB", MAX_REQUEST_BYTES >> 20);
    let request: Value =
        serde_json::from_slice(&bytes).context("standard input must hold a request in JSON")?;
    let version = &request["version"];
    ensure!(*version == VERSION, "the request has version {version}, and this driver speaks {VERSION}");
    serde_json::from_value(request).context("the request is not valid")
}

fn reply(reply: impl serde::Serialize) -> Result<ExitCode> {
    terminal::print(serde_json::to_string(&reply)?)?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn execute(Args { driver, verb }: Args) -> Result<ExitCode> {
    let docker_host = || system::variable("DOCKER_HOST");
    let local = || Local::connect(docker_host());
    match (driver, verb) {
        (Driver::Local, Verb::Launch) => {
            let request = request()?;
            reply(local().await?.launch(&request).await?)
        }
        (Driver::Local, Verb::List) => {
            let request = request()?;
            reply(local().await?.list(&request).await?)
        }
        (Driver::Local, Verb::Terminate) => {
            let request = request()?;
            let purge =
                async |journal: &std::path::Path| Ok(stowline_agent::purge(journal, docker_host()).await?);
            reply(local().await?.terminate(&request, purge).await?)
        }
        (Driver::Ec2, Verb::Launch) => reply(Ec2::new(&request()?)?.launch().await?),
        (Driver::Ec2, Verb::List) => reply(Ec2::new(&request()?)?.list().await?),
        (Driver::Ec2, Verb::Terminate) => reply(Ec2::new(&request()?)?.terminate().await?),
    }
}
