//! A container's log configuration. Only the options of `awslogs` are known to ECS.
//!
//! ECS also requires a group and a region. Stowline can capture output without either, so their
//! absence is a warning of `check`.

use regex::RegexBuilder;
use stowline_model::log_options;
use stowline_wire::ecs::{LogConfiguration, LogDriver};

use super::value_from;
use crate::invalid::Report;

const MAX_GROUP_CHARACTERS: usize = 512;
/// The agent compiles no larger pattern.
const MAX_PATTERN_BYTES: usize = 1 << 20;
const AWSLOGS_OPTIONS: [&str; 13] = [
    "awslogs-create-group",
    "awslogs-datetime-format",
    "awslogs-endpoint",
    "awslogs-force-flush-interval-seconds",
    "awslogs-format",
    "awslogs-group",
    "awslogs-max-buffered-events",
    "awslogs-multiline-pattern",
    "awslogs-region",
    "awslogs-stream",
    "awslogs-stream-prefix",
    "max-buffer-size",
    "mode",
];

pub(super) fn check(report: &mut Report, log: &LogConfiguration) {
    report.require("logConfiguration.logDriver", log.log_driver);
    value_from::check(report, "logConfiguration.secretOptions", &log.secret_options);
    if log.log_driver != Some(LogDriver::Awslogs) {
        return;
    }
    for (option, value) in log.options.iter().flatten() {
        let member = format!("logConfiguration.options.{option}");
        if !AWSLOGS_OPTIONS.contains(&option.as_str()) {
            let close = AWSLOGS_OPTIONS.iter().find(|known| strsim::damerau_levenshtein(known, option) <= 2);
            let hint = close.map(|known| format!(" Did you mean '{known}'?")).unwrap_or_default();
            report.add_with_owner(member, format!("Log driver awslogs disallows options: {option}.{hint}"));
        } else if let Some(rule) = broken_rule(option, value) {
            report.add_with_owner(member, format!("Log driver awslogs option '{option}' {rule}."));
        }
    }
}

fn broken_rule(option: &str, value: &str) -> Option<&'static str> {
    let in_group = |c: char| c.is_ascii_alphanumeric() || "._-/#".contains(c);
    Some(match option {
        "awslogs-group" | "awslogs-region" if value.is_empty() => "should not be null or empty",
        "awslogs-group" if !value.chars().all(in_group) => {
            "contains invalid characters; it may hold letters, digits and . _ - / #"
        }
        "awslogs-create-group" if !value.eq_ignore_ascii_case("true") => {
            "should only be set to 'true', else omit option"
        }
        "mode" if !["", "blocking", "non-blocking"].contains(&value) => {
            "should be 'blocking' or 'non-blocking'"
        }
        "max-buffer-size" if log_options::size(value).is_none() => "should be a size such as 4m or 512k",
        "awslogs-multiline-pattern" if !is_regular_expression(value) => {
            "is not a regular expression, or is too large; the syntax is Go's, which has no look-around"
        }
        _ => return None,
    })
}

fn is_regular_expression(written: &str) -> bool {
    RegexBuilder::new(&log_options::multiline_pattern(written)).size_limit(MAX_PATTERN_BYTES).build().is_ok()
}

pub(super) fn warn(report: &mut Report, log: &LogConfiguration) {
    value_from::warn(report, "logConfiguration.secretOptions", &log.secret_options);
    if log.log_driver != Some(LogDriver::Awslogs) {
        return;
    }
    for (option, value) in log.options.iter().flatten() {
        let problem = match option.as_str() {
            "awslogs-group" if value.len() > MAX_GROUP_CHARACTERS => "is cut to 512 characters",
            "awslogs-stream" | "awslogs-stream-prefix" if value.contains([':', '*']) => {
                "has : or *, which become _ in the stream's name"
            }
            _ => continue,
        };
        report.add(format!("logConfiguration.options.{option}"), format!("the option {option} {problem}"));
    }
}
