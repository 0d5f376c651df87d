//! The agent's settings in user data: the lines of `ecs.config`, and on Windows the machine's variables.

use super::cursor::{Command, Lines, Scan};
use super::report::Reporter;
use super::words::UNKNOWN;

/// Validates one line of an `ecs.config` as the agent does. It returns a warning, or an error if the agent
/// would not start.
pub type SettingValidator = fn(&str) -> Result<Option<String>, String>;

pub(super) fn is_ecs_config(path: &str) -> bool {
    path.rsplit('/').next() == Some("ecs.config")
}

pub(super) fn ecs_config(lines: &Lines, reporter: &mut Reporter) {
    lines.iter().for_each(|(line, text)| validate_setting(*line, "ecs.config", text, reporter));
}

fn validate_setting(line: usize, place: &str, text: &str, reporter: &mut Reporter) {
    // A template engine or the shell has yet to put something there.
    if text.contains(UNKNOWN) || ["${", "{{", "{%", "%{"].iter().any(|opening| text.contains(opening)) {
        return;
    }
    match (reporter.machine.validate_setting)(text) {
        Ok(None) => {}
        Ok(Some(warning)) => reporter.warning(line, format!("in {place}, {warning}")),
        Err(problem) => reporter.error(line, format!("the agent would refuse {place}: {problem}")),
    }
}

pub(super) fn in_powershell(scan: &Scan, reporter: &mut Reporter) {
    for (index, command) in scan.commands.iter().enumerate() {
        let name = command.words[0].to_ascii_lowercase();
        let mut set = |variable: &str, value: &str| {
            if variable.starts_with("ECS_") {
                validate_setting(command.line, "this setting", &format!("{variable}={value}"), reporter);
            }
        };
        // What stands in brackets is read before the command that holds it.
        if name.ends_with("environment]::setenvironmentvariable")
            && let Some(arguments) = index.checked_sub(1).map(|before| &scan.commands[before])
            && let Some((variable, rest)) = string(&arguments.words.join(" "))
            && let Some((value, rest)) = rest.trim_start().strip_prefix(',').and_then(string)
            && !rest.trim_start().starts_with('+')
        {
            set(&variable, &value);
        } else if ["initialize-ecsagent", "initialize-stowlineagent"].contains(&name.as_str()) {
            for (parameter, variable) in
                [("-Cluster", "ECS_CLUSTER"), ("-LoggingDrivers", "ECS_AVAILABLE_LOGGING_DRIVERS")]
            {
                parameter_value(command, parameter).inspect(|value| set(variable, value));
            }
        } else if name == "setx" {
            let mut operands = command.words[1..].iter().filter(|word| !word.starts_with('/'));
            if let [Some(variable), Some(value)] = [(); 2].map(|()| argument(operands.next()?)) {
                set(&variable, &value);
            }
        }
    }
}

fn parameter_value(command: &Command, parameter: &str) -> Option<String> {
    argument(command.words.iter().skip_while(|word| !word.eq_ignore_ascii_case(parameter)).nth(1)?)
}

/// Returns the word's value, if it is one string or one plain word.
fn argument(word: &str) -> Option<String> {
    match string(word) {
        Some((text, rest)) => rest.is_empty().then_some(text),
        None => word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)).then(|| word.to_owned()),
    }
}

/// Returns the PowerShell string at the start of the text, and what follows it.
fn string(text: &str) -> Option<(String, &str)> {
    let mut rest = text.trim_start().chars();
    let quote = rest.next().filter(|first| ['\'', '"'].contains(first))?;
    let mut value = String::new();
    loop {
        value.push(match rest.next()? {
            '`' if quote == '"' => rest.next()?,
            '$' if quote == '"' => UNKNOWN,
            next if next != quote => next,
            _ if rest.as_str().starts_with(quote) => rest.next()?,
            _ => return Some((value, rest.as_str())),
        });
    }
}
