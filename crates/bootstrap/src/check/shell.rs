//! Reads a bash script into its simple commands.

use super::cursor::{Command, Cursor, Scan};
use super::report::quote;

pub(super) fn scan(text: &str) -> Scan {
    let mut cursor = Cursor::new(text);
    List::default().read(&mut cursor, None);
    cursor.into_scan()
}

struct HereDocument {
    line: usize,
    delimiter: String,
    strips_tabs: bool,
}

/// The whole script, or the inside of `$( )`.
#[derive(Default)]
struct List {
    command: Command,
    /// Each open compound command: its line, its opener and its closer.
    open: Vec<(usize, &'static str, &'static str)>,
    /// Reading the patterns of a `case`, where `)` closes nothing.
    in_pattern: bool,
    pending: Vec<HereDocument>,
}

const COMPOUNDS: [(&str, &str); 5] = [("if", "fi"), ("case", "esac"), ("do", "done"), ("{", "}"), ("(", ")")];

impl List {
    /// `substitution` is the line of the `$(` whose `)` ends the list.
    fn read(mut self, cursor: &mut Cursor, substitution: Option<usize>) {
        while let Some(character) = cursor.peek() {
            if !character.is_whitespace() && character != '#' {
                cursor.dangling = None;
            }
            match character {
                ' ' | '\t' | '\r' => _ = cursor.take(),
                '\\' if cursor.eat("\\\n") => {}
                '#' => _ = cursor.take_while(|next| next != '\n'),
                '\n' => {
                    cursor.take();
                    self.end_line(cursor);
                }
                '(' | '|' | ')' if self.in_pattern => self.in_pattern = cursor.take() != Some(')'),
                ';' | '&' | '|' if !cursor.rest.starts_with("&>") => {
                    let operator = cursor.take_while(|next| ";&|".contains(next));
                    let ends_arm = matches!(operator, ";;" | ";&" | ";;&");
                    self.in_pattern |= ends_arm && self.innermost() == Some("case");
                    cursor.dangling = matches!(operator, "|" | "||" | "&&").then_some(cursor.line);
                    cursor.finish(&mut self.command);
                }
                '(' if cursor.rest.starts_with("((") => {
                    cursor.finish(&mut self.command);
                    parenthesised(cursor, false);
                }
                '(' if self.command.words.len() == 1
                    && !self.command.words[0].contains("::")
                    && cursor.eat("()") =>
                {
                    cursor.scan.functions.extend(self.command.words.pop());
                }
                '(' | ')' => {
                    cursor.take();
                    cursor.finish(&mut self.command);
                    let inside = self.open.iter().rev().take(64).any(|(_, opener, _)| *opener == "(");
                    if character == ')' && substitution.is_some() && !inside {
                        return self.report_open(cursor);
                    }
                    self.compound(cursor, if character == '(' { "(" } else { ")" });
                }
                '<' | '>' | '&' => self.redirection(cursor),
                _ => self.word(cursor),
            }
        }
        self.end_line(cursor);
        if let Some(line) = substitution {
            cursor.stop(line, "unclosed `$(`".to_owned());
        }
        self.report_open(cursor);
    }

    fn innermost(&self) -> Option<&'static str> {
        self.open.last().map(|(_, opener, _)| *opener)
    }

    fn report_open(&self, cursor: &mut Cursor) {
        if let Some((line, opener, closer)) = self.open.last() {
            cursor.unbalanced(*line, format!("unclosed `{opener}`: its `{closer}` is missing"));
        }
    }

    /// Says whether the word opens or closes a compound command.
    fn compound(&mut self, cursor: &mut Cursor, word: &str) -> bool {
        let Some(&(opener, closer)) = COMPOUNDS.iter().find(|pair| word == pair.0 || word == pair.1) else {
            return false;
        };
        if word == opener {
            self.open.push((cursor.line, opener, closer));
        } else if self.innermost() == Some(opener) {
            self.open.pop();
        } else {
            self.report_open(cursor);
            cursor.unbalanced(cursor.line, format!("`{closer}` has no `{opener}` before it"));
        }
        true
    }

    fn word(&mut self, cursor: &mut Cursor) {
        let line = cursor.line;
        let word = word(cursor);
        let words = &mut self.command.words;
        if self.in_pattern {
            self.in_pattern = word != "esac" || !self.compound(cursor, word);
            return;
        }
        match (words.first().map(String::as_str), words.len(), word) {
            (None, _, "then" | "else" | "elif" | "while" | "until" | "!" | "time") => return,
            (None, _, "[[") => return test(cursor, line),
            (Some("case"), 2, "in") => {
                self.in_pattern = true;
                return words.clear();
            }
            (Some("function"), 1, _) => _ = cursor.scan.functions.insert(word.to_owned()),
            (Some("function" | "coproc"), 1 | 2, "{") | (Some("for"), 2, "do") => words.clear(),
            _ => {}
        }
        if self.command.words.is_empty() {
            if self.compound(cursor, word) && word != "case" {
                return;
            }
            self.command.line = line;
        }
        self.command.words.push(word.to_owned());
    }

    fn redirection(&mut self, cursor: &mut Cursor) {
        let line = cursor.line;
        if cursor.eat("<(") || cursor.eat(">(") {
            return cursor.nested(|cursor| Self::default().read(cursor, Some(line)));
        }
        if ["<powershell>", "</powershell>", "<persist>"].iter().any(|tag| cursor.rest.starts_with(tag)) {
            cursor.scan.faults.push((line, "a tag of Windows user data stands in a shell script".to_owned()));
        }
        let operator = cursor.take_while(|next| "<>&".contains(next));
        if operator == ">" {
            cursor.eat("|");
        }
        let strips_tabs = operator == "<<" && cursor.eat("-");
        cursor.take_while(|next| next == ' ' || next == '\t');
        let target = word(cursor);
        if operator == "<<" {
            let delimiter = target.replace(['\'', '"', '\\'], "");
            self.pending.push(HereDocument { line, delimiter, strips_tabs });
        }
    }

    fn end_line(&mut self, cursor: &mut Cursor) {
        // The `in` of a `case` may stand on the next line.
        if self.command.words.first().is_none_or(|first| first != "case") {
            cursor.finish(&mut self.command);
        }
        for document in self.pending.drain(..) {
            document.skip(cursor);
        }
    }
}

impl HereDocument {
    fn skip(&self, cursor: &mut Cursor) {
        let mut hint = String::new();
        while cursor.peek().is_some() {
            let (number, line) = (cursor.line, cursor.take_while(|next| next != '\n'));
            cursor.take();
            if self.delimiter == if self.strips_tabs { line.trim_start_matches('\t') } else { line } {
                return;
            }
            if hint.is_empty() && line.trim() == self.delimiter {
                hint = format!("; the one {} lines below has spaces around it", number - self.line);
            }
        }
        cursor.stop(
            self.line,
            format!("unclosed here-document: no line is {} alone{hint}", quote(&self.delimiter)),
        );
    }
}

/// Inside `[[ ]]`, operators and parentheses are plain text.
fn test(cursor: &mut Cursor, line: usize) {
    while cursor.peek().is_some() {
        cursor.take_while(ends_word);
        if word(cursor) == "]]" {
            return;
        }
    }
    cursor.stop(line, "unclosed `[[`".to_owned());
}

fn ends_word(character: char) -> bool {
    " \t\r\n;&|()<>".contains(character)
}

fn word<'a>(cursor: &mut Cursor<'a>) -> &'a str {
    let start = cursor.rest;
    while let Some(character) = cursor.peek() {
        // An array, or an extended pattern.
        if character == '(' && cursor.since(start).ends_with(['=', '?', '*', '+', '@', '!']) {
            parenthesised(cursor, cursor.since(start).ends_with('='));
        } else if character == '[' && assigns_element(cursor.since(start), cursor.rest) {
            arithmetic(cursor);
        } else if ends_word(character) {
            break;
        } else {
            piece(cursor, false);
        }
    }
    cursor.since(start)
}

/// Whether `name` and the start of `rest` are like `a[1<<2]=`.
fn assigns_element(name: &str, rest: &str) -> bool {
    let mut ahead = rest.chars().take(64).skip_while(|next| !"]\n'\"".contains(*next));
    (1..64).contains(&name.len())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && (ahead.next(), ahead.next()) == (Some(']'), Some('='))
}

/// Reads from `[` to its partner or the end of the line. In between, `<<` is a shift.
fn arithmetic(cursor: &mut Cursor) {
    let mut depth = 0_usize;
    while let Some(character) = cursor.peek().filter(|&next| next != '\n') {
        cursor.take();
        depth = (depth + usize::from(character == '[')).saturating_sub(usize::from(character == ']'));
        if depth == 0 {
            return;
        }
    }
}

/// Reads one character, or all of the string or substitution that it opens.
fn piece(cursor: &mut Cursor, in_string: bool) {
    let line = cursor.line;
    match cursor.take() {
        Some('\\') => _ = cursor.take(),
        Some('\'') if !in_string => literal(cursor, line, '\'', false),
        Some('`') => literal(cursor, line, '`', true),
        Some('"') => cursor.nested(|cursor| {
            while cursor.peek().is_some_and(|next| next != '"') {
                piece(cursor, true);
            }
            match cursor.take() {
                Some(_) => cursor.closed_quote(line, '"'),
                None => cursor.unclosed_quote(line, '"'),
            }
        }),
        Some('\u{2018}'..='\u{201f}') if !in_string => {
            cursor.scan.doubts.push((line, "a typographic quote is plain text to the shell; write ' or \""));
        }
        Some('$') if cursor.eat("$") => {}
        Some('$') if !in_string && cursor.peek() == Some('[') => arithmetic(cursor),
        Some('$') if !in_string && cursor.eat("'") => literal(cursor, line, '\'', true),
        Some('$') if cursor.rest.starts_with("((") => parenthesised(cursor, false),
        Some('$') if cursor.eat("(") => cursor.nested(|cursor| List::default().read(cursor, Some(line))),
        Some('$') if cursor.eat("{") => cursor.nested(|cursor| {
            while cursor.peek().is_some_and(|next| next != '}') {
                piece(cursor, in_string && !closes_on_its_line(cursor.rest));
            }
            if cursor.take().is_none() {
                cursor.stop(line, "unclosed `${`".to_owned());
            }
        }),
        _ => {}
    }
}

/// In `"${a:-'x'}"` shells differ on whether the apostrophes quote, so a lone one is let pass.
fn closes_on_its_line(text: &str) -> bool {
    let quoted = text.strip_prefix('\'').unwrap_or_default();
    quoted.chars().find(|&next| next == '\'' || next == '\n' || next == '}') == Some('\'')
}

fn literal(cursor: &mut Cursor, line: usize, quote: char, has_escapes: bool) {
    while let Some(character) = cursor.take() {
        if character == quote {
            return cursor.closed_quote(line, quote);
        }
        if character == '\\' && has_escapes {
            cursor.take();
        }
    }
    cursor.unclosed_quote(line, quote);
}

/// Reads from an opening parenthesis to its partner, where no commands stand.
fn parenthesised(cursor: &mut Cursor, has_comments: bool) {
    let line = cursor.line;
    cursor.nested(|cursor| {
        let (mut depth, mut previous) = (0_usize, '(');
        while let Some(character) = cursor.peek() {
            if character == '#' && has_comments && (previous.is_whitespace() || previous == '(') {
                cursor.take_while(|next| next != '\n');
                continue;
            }
            piece(cursor, false);
            previous = character;
            depth = (depth + usize::from(character == '(')).saturating_sub(usize::from(character == ')'));
            if depth == 0 {
                return;
            }
        }
        cursor.stop(line, "unclosed `(`".to_owned());
    });
}
