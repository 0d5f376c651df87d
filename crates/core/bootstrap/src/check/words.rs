//! The text that a shell makes of a word, as far as that can be told without running the script.

use std::iter::Peekable;
use std::str::Chars;

use super::cursor::{Command, Lines};

/// The character that stands for the result of an expansion. No decoded text holds it.
pub(super) const UNKNOWN: char = '\0';

/// Returns the word without its quotes.
pub(super) fn value(word: &str) -> String {
    let (mut text, mut rest, mut in_string) = (String::new(), word.chars().peekable(), false);
    while let Some(character) = rest.next() {
        match character {
            '"' => in_string = !in_string,
            '\'' if !in_string => text.extend(rest.by_ref().take_while(|&next| next != '\'')),
            '\\' if rest.next_if_eq(&'\n').is_some() => {}
            '\\' => text.push(rest.next_if(|&next| !in_string || "\"\\$`".contains(next)).unwrap_or('\\')),
            '$' if !in_string && rest.next_if_eq(&'\'').is_some() => {
                text += &unescaped(&String::from_iter(rest.by_ref().take_while(|&next| next != '\'')));
            }
            _ => text.push(expansion(character, &mut rest)),
        }
    }
    text
}

/// Expands a line of a here-document whose delimiter is not quoted.
pub(super) fn expanded(line: &str) -> String {
    let (mut text, mut rest) = (String::new(), line.chars().peekable());
    while let Some(character) = rest.next() {
        text.push(match character {
            '\\' => rest.next_if(|&next| "\\$`".contains(next)).unwrap_or('\\'),
            _ => expansion(character, &mut rest),
        });
    }
    text
}

/// Reads past the expansion that `first` opens. Any other character stands for itself.
fn expansion(first: char, rest: &mut Peekable<Chars>) -> char {
    let in_name = |next: &char| next.is_ascii_alphanumeric() || *next == '_';
    match (first, rest.peek().copied()) {
        ('`', _) => _ = rest.find(|&next| next == '`'),
        ('$', Some(opener @ ('(' | '{'))) => {
            let (closer, mut depth) = (if opener == '(' { ')' } else { '}' }, 0);
            rest.find(|&next| {
                depth += i32::from(next == opener) - i32::from(next == closer);
                depth == 0
            });
        }
        ('$', Some('$' | '?' | '!' | '@' | '*' | '#')) => _ = rest.next(),
        ('$', Some(next)) if in_name(&next) => while rest.next_if(in_name).is_some() {},
        _ => return first,
    }
    UNKNOWN
}

/// Returns the text as `printf` and `echo -e` write it.
pub(super) fn unescaped(text: &str) -> String {
    let parts =
        text.split(r"\\").map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t").replace("\\\"", "\""));
    Vec::from_iter(parts).join("\\")
}

/// Numbers the lines of a text that begins on line `first`.
pub(super) fn lines(first: usize, text: &str) -> Lines {
    (first..).zip(text.lines().map(str::to_owned)).collect()
}

/// A command as its program sees it.
pub(super) struct Call {
    /// The program's name, without its directory.
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
}

impl Call {
    /// Looks past assignments, and past programs such as `sudo` that run the rest and wait for it.
    pub(super) fn of(command: &Command) -> Self {
        let mut words = command.words.iter().map(|word| value(word)).peekable();
        let mut program = String::new();
        while let Some(word) = words.next() {
            match word.rsplit('/').next().unwrap_or_default() {
                _ if word.contains('=') => {}
                "sudo" | "env" | "exec" | "nohup" | "builtin" => {
                    while let Some(option) = words.next_if(|next| next.starts_with('-')) {
                        words.next_if(|_| option == "-u");
                    }
                }
                // The first two arguments are a frequency and a name.
                "cloud-init-per" => _ = words.nth(1),
                name => {
                    name.clone_into(&mut program);
                    break;
                }
            }
        }
        Self { program, arguments: words.collect() }
    }

    pub(super) fn has(&self, argument: &str) -> bool {
        self.arguments.iter().any(|given| given == argument)
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(String::as_str).filter(|argument| !argument.starts_with('-'))
    }
}
