//! Fills in flags from the TOML file that `--config` names.
//!
//! A key is turned into its flag, unless the command line or a variable has already set that flag,
//! so the file is checked by the same rules and has the lowest rank.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use toml::Value;

use crate::{files, terminal};

pub(crate) fn parse<P: FromArgMatches>(
    mut cli: Command,
    mut arguments: Vec<OsString>,
) -> Result<P, clap::Error> {
    // The file may hold flags that are required, so errors wait for the second reading.
    let first = cli.clone().ignore_errors(true).try_get_matches_from(&arguments);
    if let Some((name, given)) = first.as_ref().ok().and_then(ArgMatches::subcommand)
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
        && let Some(command) = cli.find_subcommand(name)
    {
        let flags = flags(path, command, given).map_err(|problem| {
            let lines: Vec<_> = problem.lines().map(terminal::text).collect();
            let message = format!("{}: {}", path.display(), lines.join("\n"));
            if let Some(directory) = data_dir(path, given).filter(|_| name == "agent") {
                stowline_agent::status::record_failure(&directory, &message);
            }
            clap::Error::raw(ErrorKind::InvalidValue, message + "\n")
        })?;
        arguments.extend(flags.into_iter().map(OsString::from));
    }
    P::from_arg_matches(&cli.try_get_matches_from_mut(arguments)?).map_err(|error| error.format(&mut cli))
}

fn read(path: &Path) -> Result<String, String> {
    let (_, bytes) = files::read(path).map_err(|error| error.root_cause().to_string())?;
    stowline_definition::file::source(&bytes)
}

/// Returns the data directory, if a faulty file still names it. `bootstrap verify` looks there for a failure.
fn data_dir(path: &Path, given: &ArgMatches) -> Option<PathBuf> {
    let on_line = |line: &str| {
        let (key, value) = line.parse::<toml::Table>().ok()?.into_iter().next()?;
        value.as_str().filter(|_| spelling(&key) == "data-dir").map(PathBuf::from)
    };
    let flag = given.try_get_one::<PathBuf>("data_dir").ok().flatten().cloned();
    flag.or_else(|| read(path).ok()?.lines().find_map(on_line))
}

fn spelling(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

/// Describes a syntax error. Text pasted from a web page has no-break spaces, which look like ordinary ones
/// in the parser's message.
fn syntax_error(text: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start));
    let line = before.map(|before| before.matches('\n').count());
    match line.filter(|&line| {
        text.lines().nth(line).is_some_and(|written| written.contains(['\u{a0}', '\u{202f}']))
    }) {
        Some(line) => {
            format!("{error}line {} has a no-break space, which TOML allows only in a string", line + 1)
        }
        None => error.to_string(),
    }
}

fn flags(path: &Path, command: &Command, given: &ArgMatches) -> Result<Vec<String>, String> {
    let text = read(path)?;
    let table = text.parse::<toml::Table>().map_err(|error| syntax_error(&text, &error))?;
    let known = || command.get_arguments().filter_map(|argument| Some((argument, argument.get_long()?)));
    let mut flags = Vec::new();
    for (key, value) in &table {
        let spelt = spelling(key);
        let Some((argument, long)) =
            known().find(|(_, long)| *long != "config" && [*long, &format!("{long}s")].contains(&&*spelt))
        else {
            let nearest =
                known().map(|(_, long)| long).min_by_key(|long| strsim::damerau_levenshtein(long, &spelt));
            let hint = nearest.filter(|long| strsim::damerau_levenshtein(long, &spelt) <= 3);
            let hint = hint.map(|long| format!("; did you mean `{long}`?")).unwrap_or_default();
            return Err(format!("`stowline {}` has no setting `{key}`{hint}", command.get_name()));
        };
        if given
            .value_source(argument.get_id().as_str())
            .is_some_and(|source| source != ValueSource::DefaultValue)
        {
            continue;
        }
        // A template leaves an empty string for a setting that it was not given.
        for text in texts(value).into_iter().filter(|text| !text.trim().is_empty()) {
            let flag = match (argument.get_action().takes_values(), text.to_lowercase().as_str()) {
                (true, _) => format!("--{long}={text}"),
                (false, "true") => format!("--{long}"),
                (false, "false") => continue,
                (false, _) => return Err(format!("`{key}` must be true or false")),
            };
            // The flag is tried alone, so that a bad value is reported as the file's.
            if let Err(error) = command.clone().try_get_matches_from([command.get_name(), &flag])
                && matches!(error.kind(), ErrorKind::ValueValidation | ErrorKind::InvalidValue)
            {
                let cause =
                    std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
                return Err(format!("`{key}` cannot be {text:?}{cause}"));
            }
            flags.push(flag);
        }
    }
    Ok(flags)
}

/// Returns a key's flag values. A list repeats its flag, and a table gives `NAME=VALUE` for each key, dotted
/// or not.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Table(table) => table
            .iter()
            .flat_map(|(name, inner)| {
                let joint = if inner.is_table() { '.' } else { '=' };
                texts(inner).into_iter().map(move |text| format!("{name}{joint}{text}"))
            })
            .collect(),
        other => vec![other.to_string()],
    }
}
