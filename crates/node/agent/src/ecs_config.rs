//! The syntax of `ecs.config`: a `NAME=value` on each line, as ECS's launcher or a shell would take it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Config, Error};

pub const SYSTEM_ECS_CONFIG: &str = "/etc/ecs/ecs.config";

const FORM: &str = "a line must be NAME=value, a comment that begins with #, or empty";

/// Returns a value without its quotes and its comment. JSON keeps its own quotes, and nothing is expanded.
fn value(text: &str) -> Result<String, &'static str> {
    let ends_line = |rest: &str| matches!(rest.trim_start().chars().next(), None | Some('#'));
    let text = text.trim();
    if text.starts_with(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        return Err("the value has typographic quotes; write ' or \", or none");
    }
    if let Some(quote) = text.chars().next().filter(|first| ['\'', '"'].contains(first)) {
        // Inner quotes are often left unescaped, so the value ends at the first that ends the line.
        let inner = &text[1..];
        let is_end = |&(at, _): &(usize, &str)| !inner[..at].ends_with('\\') && ends_line(&inner[at + 1..]);
        let (end, _) =
            inner.match_indices(quote).find(is_end).ok_or("the value's quote is not closed on its line")?;
        return Ok(if quote == '"' { inner[..end].replace("\\\"", "\"") } else { inner[..end].to_owned() });
    }
    let is_comment = |&(at, _): &(usize, &str)| {
        (at == 0 || text[..at].ends_with(char::is_whitespace))
            && text[..at].matches('"').count().is_multiple_of(2)
    };
    let end = text.match_indices('#').find(is_comment).map_or(text.len(), |(at, _)| at);
    Ok(text[..end].trim_end().to_owned())
}

fn assignment(line: &str) -> Result<Option<(&str, String)>, &'static str> {
    let line = line.trim();
    if line.is_empty() || line.starts_with(['#', ';']) {
        return Ok(None);
    }
    let line =
        line.strip_prefix("export").filter(|rest| rest.starts_with(char::is_whitespace)).unwrap_or(line);
    let (name, text) = line.split_once('=').ok_or(FORM)?;
    let name = name.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(FORM);
    }
    Ok(Some((name, value(text)?)))
}

/// Judges one line by itself, as an agent does when it starts. Gives its warning, or why it is refused.
pub fn check_ecs_config_line(line: &str) -> Result<Option<String>, String> {
    let Some((name, value)) = assignment(line)? else { return Ok(None) };
    Config::new(String::new(), PathBuf::new()).apply_variable(name, &value).map_err(|error| error.to_string())
}

impl Config {
    /// Applies the text of an `ecs.config`, and gives its warnings. The last line for a name wins.
    pub fn apply_ecs_config(&mut self, file: &str, text: &str) -> Result<Vec<String>, Error> {
        let at = |line: usize, remark: &dyn std::fmt::Display| format!("{file}, line {line}: {remark}");
        let (mut last, mut warnings) = (BTreeMap::new(), BTreeMap::new());
        for (line, content) in (1..).zip(text.lines()) {
            let Some((name, value)) =
                assignment(content).map_err(|problem| Error::Setting(at(line, &problem)))?
            else {
                continue;
            };
            if let Some((earlier, old)) = last.insert(name, (line, value.clone()))
                && old != value
            {
                warnings.insert(earlier, format!("{name} has no effect: line {line} sets it again"));
            }
        }
        let mut settings: Vec<_> =
            last.into_iter().map(|(name, (line, value))| (line, name, value)).collect();
        settings.sort();
        for (line, name, value) in settings {
            let warning =
                self.apply_variable(name, &value).map_err(|error| Error::Setting(at(line, &error)))?;
            warnings.extend(warning.map(|warning| (line, warning)));
        }
        Ok(warnings.iter().map(|(&line, warning)| at(line, warning)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_writing_a_value_reads_as_the_clean_form() {
        for line in [
            r#"A={"k":"v # w"}"#,
            r#"A='{"k":"v # w"}'"#,
            r#"A="{"k":"v # w"}""#,
            r#"A="{\"k\":\"v # w\"}" # it's "so""#,
            r#"  export  A = {"k":"v # w"}  # why"#,
        ] {
            assert_eq!(assignment(line), Ok(Some(("A", r#"{"k":"v # w"}"#.to_owned()))), "{line}");
        }
        assert_eq!(assignment("A=a#b=c"), Ok(Some(("A", "a#b=c".to_owned()))));
        assert_eq!(assignment("#A=b"), Ok(None));
    }

    #[test]
    fn a_line_that_is_no_assignment_is_refused() {
        for line in ["A", "=b", "echo A=b >> /etc/ecs/ecs.config", "A='b", "A=\"", "A=\u{201c}b\u{201d}"] {
            assert!(assignment(line).is_err(), "{line}");
        }
    }
}
