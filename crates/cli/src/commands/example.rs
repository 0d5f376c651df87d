use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::terminal;

/// List the bundled examples, or print one.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  stowline example
  stowline example ordered-start | stowline run -
  stowline example web > web.json")]
pub(crate) struct Args {
    /// The one to print.
    name: Option<String>,
    /// Print JSON, with each example's text.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub(crate) struct Example {
    /// The file's path within the repository's `examples`.
    file: &'static str,
    /// The command that takes the file.
    command: &'static str,
    about: &'static str,
    text: &'static str,
}

macro_rules! examples {
    ($($file:literal $command:literal $about:literal,)*) => {[$(Example {
        file: $file,
        command: $command,
        about: $about,
        text: include_str!(concat!("../../../../examples/", $file)),
    },)*]};
}

const EXAMPLES: &[Example] = &examples![
    "ordered-start.json" "run" "Three containers that start in order",
    "web.json" "deploy" "A web server with a health check",
    "fargate.json" "run" "A Fargate definition; needs Docker and --secret DB_PASSWORD=x",
    "stack.yaml" "run" "A task definition in a CloudFormation template",
    "windows-iis.json" "explain" "A task that needs a Windows node",
    "fleet.json" "simulate" "Twelve Linux and Windows nodes",
    "groups/local.yaml" "group apply" "Nodes that are containers on this machine",
    "groups/linux-ec2.yaml" "group apply" "Linux nodes on EC2",
    "groups/windows-ec2.yaml" "group apply" "Windows nodes on EC2",
    "groups/folder_driver.py" "server --driver" "A driver to start your own from",
    "traefik/shop.json" "deploy" "A service that Traefik routes to",
    "traefik/api.json" "deploy" "Another such service",
    "traefik/run-traefik.sh" "" "Runs Traefik with its routes from a cluster",
];

impl Example {
    fn name(&self) -> &'static str {
        self.file.split('.').next().unwrap_or(self.file)
    }
}

/// Finds an example by its name or its file's, with or without the folders.
pub(crate) fn find(name: &str) -> Result<&'static Example> {
    let stem = Path::new(name).file_stem();
    EXAMPLES.iter().find(|example| Path::new(example.file).file_stem() == stem).with_context(|| {
        let names: Vec<_> = EXAMPLES.iter().map(Example::name).collect();
        format!("there is no example {name}, only {}", names.join(", "))
    })
}

pub(crate) fn execute(args: &Args) -> Result<ExitCode> {
    match (args.name.as_deref().map(find).transpose()?, args.json) {
        (Some(example), false) => terminal::print(example.text.trim_end())?,
        (Some(example), true) => terminal::print(terminal::json(example)?)?,
        (None, true) => terminal::print(terminal::json(&EXAMPLES)?)?,
        (None, false) => {
            let rows = EXAMPLES
                .iter()
                .map(|example| [example.name(), example.command, example.about].map(str::to_owned));
            terminal::print(terminal::table(["NAME", "FOR", "WHAT IT IS"], rows))?;
            terminal::note("\nTry `stowline example ordered-start | stowline run -`.");
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_of_the_repository_is_bundled_under_a_name_of_its_own() {
        fn check(folder: &Path) {
            for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_file() {
                    let bundled = find(path.to_str().unwrap()).unwrap();
                    assert_eq!(bundled.text, std::fs::read_to_string(&path).unwrap(), "{path:?}");
                } else if !path.ends_with("__pycache__") {
                    check(&path);
                }
            }
        }
        check(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples").as_ref());
    }
}
