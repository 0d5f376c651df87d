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

/// `opened` is the line and the kind of the bracket whose partner ends them.
fn statements(cursor: &mut Cursor, opened: Option<(usize, char)>) {
    let mut command = Command::default();
    let mut redirected = false;
    while let Some(character) = cursor.peek() {
        let line = cursor.line;
        if !character.is_whitespace() && character != '#' {
            cursor.dangling = (character == '|').then_some(line);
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
                cursor.finish(&mut command);
                redirected = false;
            }
            '>' => {
                cursor.take_while(|next| next == '>');
                redirected = !cursor.eat("&");
            }
            '(' | '{' => {
                if command.words.is_empty() {
                    command.line = line;
                }
                command.words.push(character.to_string());
                bracket(cursor);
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
            _ if character.is_whitespace() || character == '&' => _ = cursor.take(),
            _ => {
                let word = word(cursor).to_owned();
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

/// Reads at least one character.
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
