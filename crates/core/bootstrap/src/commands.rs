//! The user's own commands. Each language has its type, whose only constructor runs the checker,
//! so a plan cannot hold commands for the other system, or a quote that would swallow later steps.

use std::str::FromStr;

use crate::Error;
use crate::check::{self, Language};
use crate::names::checked_text;

checked_text! {
    /// Commands for bash.
    Shell
}

checked_text! {
    /// Commands for Windows PowerShell 5.1.
    PowerShell
}

impl FromStr for Shell {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        checked(text, Language::Shell).map(Self)
    }
}

impl FromStr for PowerShell {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        checked(text, Language::PowerShell).map(Self)
    }
}

fn checked(text: &str, language: Language) -> Result<String, Error> {
    let refuse = |line, problem| Error::Commands { language: language.name(), line, problem };
    let text = text.replace("\r\n", "\n");
    let text = text.trim_end_matches('\n');
    if text.trim().is_empty() {
        return Err(refuse(1, "there is no command".to_owned()));
    }
    if language == Language::Shell && text.starts_with("#!") && !check::is_shell(text) {
        return Err(refuse(1, "bash runs these commands, whatever their `#!` line says".to_owned()));
    }
    for (line, content) in (1..).zip(text.split('\n')) {
        if let Some(character) = content.chars().find(|&character| !survives_yaml(character)) {
            return Err(refuse(line, format!("the character {character:?} cannot be carried in user data")));
        }
        if language == Language::PowerShell
            && let Some(tag) = check::first_tag(content)
        {
            return Err(refuse(line, format!("the launch agent would act on `{tag}`, even inside quotes")));
        }
    }
    match check::first_fault(text, language) {
        Some((line, problem)) => Err(refuse(line, problem)),
        None => Ok(text.to_owned()),
    }
}

fn survives_yaml(character: char) -> bool {
    let special = matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    character == '\t' || !(character.is_control() || special)
}
