//! Reads a PowerShell script into its commands.

use super::cursor::{Command, Cursor, Scan};

/// PowerShell takes typographic quotes for plain ones.
const SINGLE: [char; 5] = ['\'', '\u{2018}', '\u{2019}', '\u{201a}', '\u{201b}'];
const DOUBLE: [char; 4] = ['"', '\u{201c}', '\u{201d}', '\u{201e}'];

pub(super) fn scan(text: &str) -> Scan {
    let mut cursor = Cursor::new(text);
    statements(&mut cursor, None);
    cursor.into_scan()
}

/// Whether the text has something that PowerShell takes only at the head of a script or a block.
pub(crate) fn needs_own_block(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let mut rest = text.trim_start();
    while rest.starts_with('#') || rest.starts_with("<#") {
        let end = if rest.starts_with('#') { "\n" } else { "#>" };
        rest = rest.split_once(end).map_or("", |(_, after)| after.trim_start());
    }
    let in_name = |character: char| character.is_alphanumeric() || "[._-".contains(character);
    let after = rest.trim_start_matches(in_name);
    let opens = match &rest[..rest.len() - after.len()] {
        "param" | "using" | "begin" | "process" | "end" | "dynamicparam" => true,
        // This tells an attribute from a type.
        name => name.starts_with('[') && after.trim_start().starts_with('('),
    };
    opens || text.lines().any(|line| line.trim_start().starts_with("#requires"))
}

/// Whether the words so far form an expression. Within a command `?` is a wildcard, and at the start it is
/// `Where-Object`.
fn is_expression(command: &Command) -> bool {
    let assigns = |word: &str| word.ends_with('=') && !word.contains(['\'', '"']);
    let start = command.words.iter().take(2).position(|word| assigns(word)).map_or(0, |at| at + 1);
    let is_keyword =
        |word: &&String| ["return", "throw", "exit"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword));
    let Some(first) = command.words[start..].iter().find(|word| !is_keyword(word)) else { return false };
    let assigned = first.split_once('=').filter(|(target, _)| !target.contains(['\'', '"']));
    let first = assigned.map_or(first.as_str(), |(_, value)| value);
    !command.called
        && (first.starts_with(['$', '(', '[', '@', '!', '-', '\'', '"']) || first.parse::<f64>().is_ok())
}

/// Names the PowerShell 7 operator that `word` begins with, if it is one when it follows `command`.
fn newer_operator(command: &Command, word: &str) -> Option<&'static str> {
    let operator = match word.strip_prefix('?')?.chars().next() {
        Some('?') => "`??`",
        Some('.' | '[') => "null-conditional access",
        _ => "the ternary `? :`",
    };
    is_expression(command).then_some(operator)
}

/// Whether the words, after any attributes, begin an `enum` whose body is still to come.
fn heads_enum(words: &[String]) -> bool {
    let is_keyword = |word: &String| word.trim_start_matches(']').eq_ignore_ascii_case("enum");
    words.first().is_some_and(|first| is_keyword(first) || first.starts_with('['))
        && words.last().is_some_and(|last| last != "{")
        && words.iter().rev().take(4).any(is_keyword)
}

/// Reads statements up to the bracket that closes `opened`, which is the opening bracket's line and
/// character.
fn statements(cursor: &mut Cursor, opened: Option<(usize, char)>) {
    let mut command = Command::default();
    let mut redirected = false;
    while let Some(character) = cursor.peek() {
        let line = cursor.line;
        if !character.is_whitespace() && character != '#' {
            cursor.dangling_operator = (character == '|').then_some(line);
        }
        match character {
            '`' if cursor.eat("`\n") => {}
            '#' => {
                if cursor.take_while(|next| next != '\n').starts_with("#!/bin/") {
                    cursor
                        .scan
                        .faults
                        .push((line, "a Linux shell script begins inside PowerShell".to_owned()));
                }
            }
            '<' if cursor.eat("<#") => match cursor.rest.find("#>") {
                Some(end) => _ = cursor.advance(end + 2),
                None => cursor.stop(line, "unclosed comment: its `#>` is missing".to_owned()),
            },
            '<' if cursor.eat("<<") => {
                cursor
                    .scan
                    .faults
                    .push((line, "`<<` is Linux shell syntax, which PowerShell lacks".to_owned()));
            }
            '&' | '|' if cursor.eat("&&") || cursor.eat("||") => {
                let message = format!("`{character}{character}` does not exist in Windows PowerShell 5.1");
                cursor.scan.faults.push((line, message));
                cursor.finish(&mut command);
            }
            '\n' | ';' | '|' => {
                cursor.take();
                let piped = character == '|' || (command.piped && command.words.is_empty());
                cursor.finish(&mut command);
                command.piped = piped;
                redirected = false;
            }
            '>' => {
                cursor.take_while(|next| next == '>');
                redirected = !cursor.eat("&");
            }
            '(' | '{' => {
                let known = cursor.scan.commands.len();
                if command.words.is_empty() {
                    command.line = line;
                }
                let head =
                    if command.words.is_empty() { cursor.scan.commands.last() } else { Some(&command) };
                let is_enum = character == '{' && head.is_some_and(|head| heads_enum(&head.words));
                command.words.push(character.to_string());
                bracket(cursor);
                // An enum's members are not commands.
                if is_enum {
                    cursor.scan.commands.truncate(known);
                }
            }
            ')' | '}' => {
                cursor.take();
                cursor.finish(&mut command);
                match opened {
                    Some((_, opener)) if (opener == '(') == (character == ')') => return,
                    Some((line, opener)) => return cursor.unbalanced(line, format!("unclosed `{opener}`")),
                    None => cursor.unbalanced(line, format!("`{character}` closes nothing")),
                }
            }
            '&' => {
                cursor.take();
                command.called = true;
            }
            _ if character.is_whitespace() => _ = cursor.take(),
            _ => {
                let word = word(cursor).to_owned();
                if let Some(operator) = newer_operator(&command, &word) {
                    let message = format!("{operator} does not exist in Windows PowerShell 5.1");
                    cursor.scan.faults.push((line, message));
                }
                if word == "--%" {
                    cursor.take_while(|next| next != '\n' && next != '|');
                } else if std::mem::take(&mut redirected) {
                    command.outputs.push(word);
                } else if word == "="
                    && matches!(&command.words[..], [target] if target.starts_with(['$', '[']))
                {
                    command.words.clear();
                } else {
                    if command.words.is_empty() {
                        command.line = line;
                    }
                    command.words.push(word);
                }
            }
        }
    }
    cursor.finish(&mut command);
    if let Some((line, opener)) = opened {
        cursor.unbalanced(line, format!("unclosed `{opener}`"));
    }
}

fn bracket(cursor: &mut Cursor) {
    let opened = Some(cursor.line).zip(cursor.take());
    cursor.nested(|cursor| statements(cursor, opened));
}

/// Reads a word of at least one character.
fn word<'a>(cursor: &mut Cursor<'a>) -> &'a str {
    let start = cursor.rest;
    while let Some(character) = cursor.peek() {
        let line = cursor.line;
        if character.is_whitespace() || ";|&(){}>".contains(character) {
            break;
        }
        cursor.take();
        match character {
            '`' => _ = cursor.take(),
            '@' if opens_here_string(cursor.rest) => here_string(cursor),
            // The keys of a table are not commands.
            '@' if cursor.peek() == Some('{') => {
                let known = cursor.scan.commands.len();
                bracket(cursor);
                let mut inner = cursor.scan.commands.split_off(known);
                inner.retain(|command| !command.words[0].contains('='));
                cursor.scan.commands.append(&mut inner);
            }
            '$' if cursor.eat("{") => {
                cursor.take_while(|next| next != '}' && next != '\n');
                cursor.eat("}");
            }
            _ if SINGLE.contains(&character) => string(cursor, line, &SINGLE),
            _ if DOUBLE.contains(&character) => string(cursor, line, &DOUBLE),
            _ => {}
        }
        // After a string or a comma, `#` starts a comment even with no space before it.
        let ends_token = character == ',' || SINGLE.contains(&character) || DOUBLE.contains(&character);
        if ends_token && cursor.peek() == Some('#') {
            break;
        }
    }
    cursor.since(start)
}

fn string(cursor: &mut Cursor, line: usize, quotes: &[char]) {
    let expands = quotes == DOUBLE;
    while let Some(character) = cursor.take() {
        match character {
            '`' if expands => _ = cursor.take(),
            '$' if expands && cursor.peek() == Some('(') => bracket(cursor),
            _ if !quotes.contains(&character) => {}
            _ if cursor.rest.starts_with(quotes) => _ = cursor.take(),
            _ => return cursor.closed_quote(line, quotes[0]),
        }
    }
    cursor.unclosed_quote(line, quotes[0]);
}

fn opens_here_string(text: &str) -> bool {
    text.strip_prefix(['\'', '"']).is_some_and(|rest| rest.trim_start_matches([' ', '\t']).starts_with('\n'))
}

fn here_string(cursor: &mut Cursor) {
    let line = cursor.line;
    let closer = if cursor.take() == Some('"') { "\n\"@" } else { "\n'@" };
    match cursor.rest.find(closer) {
        Some(end) => _ = cursor.advance(end + closer.len()),
        None => cursor.stop(line, format!("unclosed here-string: no line begins with {}", closer.trim())),
    }
}
