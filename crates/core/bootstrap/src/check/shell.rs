//! Reads a bash script into its simple commands.

use super::cursor::{Command, Cursor, Scan};
use super::report::quote;
use super::words;

/// The commands of a group are visited when it ends, so a bound on its depth keeps the work linear.
const MAX_GROUP_DEPTH: usize = 8;

pub(super) fn scan(text: &str) -> Scan {
    let mut cursor = Cursor::new(text);
    List::default().read(&mut cursor, None);
    cursor.into_scan()
}

struct HereDocument {
    line: usize,
    delimiter: String,
    strips_tabs: bool,
    /// Whether the shell expands the text, as it does when the delimiter is not quoted.
    expands: bool,
    index: usize,
}

struct Compound {
    line: usize,
    opener: &'static str,
    closer: &'static str,
    /// The index of the compound's first command. `statement` is that of the first in the statement that
    /// holds it.
    first: usize,
    statement: usize,
}

/// A list of commands: the whole script, or the inside of `$( )`.
#[derive(Default)]
struct List {
    command: Command,
    open: Vec<Compound>,
    /// The index of the first command of a compound command that has just been closed.
    closed: Option<usize>,
    /// The index of the first command that an `&` would put in the background.
    statement: usize,
    /// The index of the command whose output the next one reads.
    pipe: Option<usize>,
    is_substitution: bool,
    /// Whether the patterns of a `case` are being read, where `)` closes nothing.
    in_pattern: bool,
    pending: Vec<HereDocument>,
}

const COMPOUNDS: [(&str, &str); 5] = [("if", "fi"), ("case", "esac"), ("do", "done"), ("{", "}"), ("(", ")")];

impl List {
    /// Reads the list. `substitution` is the line of the `$(` whose `)` ends it.
    fn read(mut self, cursor: &mut Cursor, substitution: Option<usize>) {
        self.statement = cursor.scan.commands.len();
        self.is_substitution = substitution.is_some();
        while let Some(character) = cursor.peek() {
            if !character.is_whitespace() && character != '#' {
                cursor.dangling_operator = None;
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
                    cursor.dangling_operator = matches!(operator, "|" | "||" | "&&").then_some(cursor.line);
                    self.finish(cursor, matches!(operator, "|" | "|&"));
                    self.end_statement(cursor, operator == "&");
                }
                '(' if cursor.rest.starts_with("((") => {
                    self.finish(cursor, false);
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
                    self.finish(cursor, false);
                    let inside = self.open.iter().rev().take(64).any(|open| open.opener == "(");
                    if character == ')' && substitution.is_some() && !inside {
                        return self.report_open(cursor);
                    }
                    self.compound(cursor, if character == '(' { "(" } else { ")" });
                }
                '<' | '>' | '&' => self.redirection(cursor, None),
                _ => self.word(cursor),
            }
        }
        self.end_line(cursor);
        if let Some(line) = substitution {
            cursor.stop(line, "unclosed `$(`".to_owned());
        }
        self.report_open(cursor);
    }

    fn finish(&mut self, cursor: &mut Cursor, is_piped: bool) {
        let (commands, command) = (&mut cursor.scan.commands, &mut self.command);
        if let Some(first) = self.closed.take()
            && command.words.is_empty()
            && (is_piped || !command.outputs.is_empty())
        {
            for (index, member) in commands.iter_mut().enumerate().skip(first) {
                if !member.is_captured && member.outputs.is_empty() {
                    member.is_captured = true;
                    command.members.push(index);
                }
            }
            command.line = cursor.line;
            command.words.push("}".to_owned());
        }
        if !command.words.is_empty() {
            command.source = std::mem::replace(&mut self.pipe, is_piped.then_some(commands.len()));
            command.is_captured = is_piped || self.is_substitution;
            command.is_nested = !self.open.is_empty();
        }
        cursor.finish(command);
    }

    fn end_statement(&mut self, cursor: &mut Cursor, is_in_background: bool) {
        if is_in_background && self.open.len() < MAX_GROUP_DEPTH {
            cursor.scan.commands[self.statement..]
                .iter_mut()
                .for_each(|command| command.is_in_background = true);
        }
        if cursor.dangling_operator.is_none() {
            self.statement = cursor.scan.commands.len();
        }
    }

    fn innermost(&self) -> Option<&'static str> {
        self.open.last().map(|open| open.opener)
    }

    fn report_open(&self, cursor: &mut Cursor) {
        if let Some(Compound { line, opener, closer, .. }) = self.open.last() {
            cursor.unbalanced(*line, format!("unclosed `{opener}`: its `{closer}` is missing"));
        }
    }

    /// Opens or closes a compound command if the word does so, and returns whether it did.
    fn compound(&mut self, cursor: &mut Cursor, word: &str) -> bool {
        let Some(&(opener, closer)) = COMPOUNDS.iter().find(|pair| word == pair.0 || word == pair.1) else {
            return false;
        };
        if word == opener {
            let first = cursor.scan.commands.len();
            let statement = std::mem::replace(&mut self.statement, first);
            self.open.push(Compound { line: cursor.line, opener, closer, first, statement });
        } else if let Some(open) = self.open.pop_if(|open| open.opener == opener) {
            self.statement = open.statement;
            self.closed = (self.open.len() < MAX_GROUP_DEPTH).then_some(open.first);
        } else {
            self.report_open(cursor);
            cursor.unbalanced(cursor.line, format!("`{closer}` has no `{opener}` before it"));
        }
        true
    }

    fn word(&mut self, cursor: &mut Cursor) {
        let line = cursor.line;
        let word = word(cursor);
        if word.bytes().all(|byte| byte.is_ascii_digit()) && cursor.rest.starts_with(['<', '>']) {
            return self.redirection(cursor, Some(word));
        }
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

    fn redirection(&mut self, cursor: &mut Cursor, descriptor: Option<&str>) {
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
        let index = cursor.scan.documents.len();
        match operator {
            "<<" => {
                let delimiter = target.replace(['\'', '"', '\\'], "");
                let expands = delimiter == target;
                self.pending.push(HereDocument { line, delimiter, strips_tabs, expands, index });
                cursor.scan.documents.push(Vec::new());
                self.command.document = Some(index);
            }
            "<<<" => {
                cursor.scan.documents.push(words::lines(line, &words::value(target)));
                self.command.document = Some(index);
            }
            ">" | ">>" | "&>" | "&>>" if descriptor.is_none_or(|number| number == "1") => {
                self.command.outputs.push(target.to_owned());
                self.command.appends = operator.ends_with(">>");
            }
            _ => {}
        }
    }

    fn end_line(&mut self, cursor: &mut Cursor) {
        // The `in` of a `case` may stand on the next line.
        if self.command.words.first().is_none_or(|first| first != "case") {
            self.finish(cursor, false);
            self.end_statement(cursor, false);
        }
        for document in self.pending.drain(..) {
            document.read(cursor);
        }
    }
}

impl HereDocument {
    fn read(&self, cursor: &mut Cursor) {
        let mut hint = String::new();
        while cursor.peek().is_some() {
            let (number, line) = (cursor.line, cursor.take_while(|next| next != '\n'));
            cursor.take();
            let text = if self.strips_tabs { line.trim_start_matches('\t') } else { line };
            if self.delimiter == text {
                return;
            }
            let text = if self.expands { words::expanded(text) } else { text.to_owned() };
            cursor.scan.documents[self.index].push((number, text));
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

/// Reads to the end of `[[ ]]`, inside which operators and parentheses are plain text.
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
        // The parenthesis opens an array or an extended pattern.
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
            cursor
                .scan
                .warnings
                .push((line, "a typographic quote is plain text to the shell; write ' or \""));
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

/// Whether the text begins with an apostrophe that is closed on its line. Shells differ on whether those in
/// `"${a:-'x'}"` quote, so a lone one is allowed.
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
