//! A server's flags for the drivers of node groups.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use stowline_groups::BUILT_IN_DRIVERS;
use stowline_groups::program::Program;

fn driver(text: &str) -> Result<(String, Option<PathBuf>), String> {
    let (name, path) = text.split_once('=').map_or((text, ""), |(name, path)| (name, path.trim()));
    // A table in the TOML file must give every name a value.
    let (name, path) = (name.trim(), Some(path).filter(|path| !["", "true"].contains(path)));
    match (BUILT_IN_DRIVERS.contains(&name), path) {
        (true, Some(_)) => Err(format!("{name} is built in; give no path, or choose another name")),
        (false, None) => Err(format!("write {}, or NAME=PATH", BUILT_IN_DRIVERS.join(", "))),
        _ => {
            stowline_bootstrap::check_name("the driver name", name).map_err(|error| error.to_string())?;
            Ok((name.to_owned(), path.map(PathBuf::from)))
        }
    }
}

#[derive(clap::Args)]
pub(super) struct DriverOptions {
    /// A driver that node groups may use: local, ec2, or NAME=PATH for a program. Repeat it, or use commas
    /// [default: none]
    #[arg(long, env = "STOWLINE_DRIVER", value_name = "NAME[=PATH]", value_delimiter = ',', value_parser = driver)]
    driver: Vec<(String, Option<PathBuf>)>,
}

/// Checks the program, and fixes its path now, so that no search of `PATH` picks another later.
fn executable(path: PathBuf) -> Result<PathBuf> {
    let metadata = path.metadata().with_context(|| format!("cannot find {}", path.display()))?;
    ensure!(metadata.is_file(), "{} is not a file", path.display());
    #[cfg(unix)]
    ensure!(
        std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 != 0,
        "{} is not executable; run chmod +x on it",
        path.display()
    );
    Ok(std::path::absolute(path)?)
}

impl DriverOptions {
    pub(super) fn programs(self) -> Result<BTreeMap<String, Program>> {
        let mut programs = BTreeMap::new();
        for (name, path) in self.driver {
            let program = match path {
                Some(path) => Program {
                    path: executable(path).with_context(|| format!("--driver {name}"))?,
                    arguments: vec![],
                },
                None => Program {
                    path: std::env::current_exe()?,
                    arguments: vec!["driver".into(), (&name).into()],
                },
            };
            let earlier = programs.insert(name.clone(), program.clone());
            ensure!(
                earlier.is_none_or(|earlier| earlier == program),
                "--driver {name} is given two programs"
            );
        }
        Ok(programs)
    }
}
