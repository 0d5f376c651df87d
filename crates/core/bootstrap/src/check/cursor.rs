//! What the two script readers share: a position, and the commands and faults found so far.

use std::collections::BTreeSet;

/// Strings and substitutions nest by recursion, so their depth is bounded.
const MAX_DEPTH: usize = 48;

#[derive(Default)]
pub(super) struct Command {
    pub(super) line: usize,
    /// The words as written, with their quotes. There is at least one.
    pub(super) words: Vec<String>,
    /// The targets of `>` and `>>`.
    pub(super) outputs: Vec<String>,
    /// Whether the command follows a `|` in PowerShell.
    pub(super) piped: bool,
    /// Whether the command follows PowerShell's `&`, and so is not an expression, whatever its first word.
    pub(super) called: bool,
    /// Whether the last output is written with `>>`. This field and those below are set only for a shell
    /// script.
    pub(super) appends: bool,
    /// The index of the command's here-document or here-string in [`Scan::documents`].
    pub(super) document: Option<usize>,
    /// The index of the command that is piped into this one.
    pub(super) source: Option<usize>,
    /// The indexes of a group's commands. A group whose output is redirected or piped counts as a command
    /// itself.
    pub(super) members: Vec<usize>,
    /// Whether a pipe, a substitution or a group takes the command's output.
    pub(super) is_captured: bool,
    /// Whether the command is inside a compound command, and so may not run.
    pub(super) is_nested: bool,
    pub(super) is_in_background: bool,
}

/// Lines of text, each with the line of the script on which it is written.
pub(super) type Lines = Vec<(usize, String)>;

#[derive(Default)]
pub(super) struct Scan {
    pub(super) commands: Vec<Command>,
    pub(super) documents: Vec<Lines>,
    /// The functions that a shell script defines.
    pub(super) functions: BTreeSet<String>,
    /// The errors that do not depend on what surrounds them.
    pub(super) faults: Vec<(usize, String)>,
    /// The constructs that run, but seldom as they were meant to.
    pub(super) warnings: Vec<(usize, &'static str)>,
    /// The first delimiter that is unclosed or unopened. Later ones mostly follow from it.
    pub(super) imbalance: Option<(usize, String)>,
}

pub(super) struct Cursor<'a> {
    pub(super) rest: &'a str,
    pub(super) line: usize,
    pub(super) scan: Scan,
    depth: usize,
    /// The first string that looks as if it was closed by a quote meant to open another.
    suspect_quote: Option<(usize, char)>,
    /// The line of a `|`, `&&` or `||` that no command has followed yet.
    pub(super) dangling_operator: Option<usize>,
    /// Whether reading has ended early. Nothing more is reported after that.
    stopped: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            rest: text,
            line: 1,
            scan: Scan::default(),
            depth: 0,
            suspect_quote: None,
            dangling_operator: None,
            stopped: false,
        }
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub(super) fn take(&mut self) -> Option<char> {
        let character = self.peek()?;
        self.advance(character.len_utf8());
        Some(character)
    }

    pub(super) fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    pub(super) fn eat(&mut self, prefix: &str) -> bool {
        self.rest.starts_with(prefix) && !self.advance(prefix.len()).is_empty()
    }

    pub(super) fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|character| !keep(character)).unwrap_or(self.rest.len()))
    }

    /// Returns what has been read since `rest` was `start`.
    pub(super) fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }

    pub(super) fn finish(&mut self, command: &mut Command) {
        let command = std::mem::take(command);
        if !command.words.is_empty() {
            self.scan.commands.push(command);
        }
    }

    pub(super) fn into_scan(mut self) -> Scan {
        if let Some(line) = self.dangling_operator {
            self.unbalanced(line, "no command follows the operator at the end of this line".to_owned());
        }
        self.scan
    }

    pub(super) fn unbalanced(&mut self, line: usize, message: String) {
        if !self.stopped {
            self.scan.imbalance.get_or_insert((line, message));
        }
    }

    /// Reports something that swallows the rest of the text, in place of any lesser imbalance.
    pub(super) fn stop(&mut self, line: usize, message: String) {
        if !self.stopped {
            self.scan.imbalance = Some((line, message));
        }
        self.stopped = true;
        self.advance(self.rest.len());
    }

    pub(super) fn closed_quote(&mut self, opened: usize, quote: char) {
        if self.line > opened
            && self.peek().is_some_and(|next| next.is_alphanumeric() || "[{/$%".contains(next))
        {
            self.suspect_quote.get_or_insert((opened, quote));
        }
    }

    /// Reports an unclosed quote. A missing quote pairs the later ones wrongly, so the last to be opened is
    /// seldom the cause.
    pub(super) fn unclosed_quote(&mut self, opened: usize, quote: char) {
        let (line, quote) = self.suspect_quote.unwrap_or((opened, quote));
        self.stop(line, format!("unclosed quote: the {quote} that opens here has no partner"));
    }

    pub(super) fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            return self.stop(self.line, "the script is nested too deeply to be checked".to_owned());
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }
}
