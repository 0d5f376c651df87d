//! Why an expression was refused, and where.

use unicode_width::UnicodeWidthStr;

use crate::Span;
use crate::text::escape;

/// How many characters [`ParseError::render`] shows before the fault, and how many from it on.
const CONTEXT: usize = 48;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("at character {position}: {message}")]
pub struct ParseError {
    /// The bytes at fault. The span is empty when something is missing at the end.
    pub span: Span,
    /// The start of `span` in characters, counted from 1.
    pub position: usize,
    /// What was expected, in one line that is safe to print.
    pub message: String,
}

impl ParseError {
    pub(crate) fn new(source: &str, span: Span, message: impl AsRef<str>) -> Self {
        let position = source[..span.start].chars().count() + 1;
        Self { span, position, message: escape(message.as_ref()) }
    }

    /// Renders two lines: the expression, or the part of it around the fault, and then carets with the
    /// message.
    pub fn render(&self, source: &str) -> String {
        let (before, after) = source.split_at(source.floor_char_boundary(self.span.start));
        let shown_from = before.char_indices().rev().nth(CONTEXT - 1).map_or(0, |(at, _)| at);
        let shown_to = after.char_indices().nth(CONTEXT).map_or(after.len(), |(at, _)| at);
        let ellipsis = |cut| if cut { "..." } else { "" };

        let lead = format!("{}{}", ellipsis(shown_from > 0), escape(&before[shown_from..]));
        let marked = escape(&after[..after.floor_char_boundary(self.span.len().min(shown_to))]);
        format!(
            "{lead}{}{}\n{}{} {}",
            escape(&after[..shown_to]),
            ellipsis(shown_to < after.len()),
            " ".repeat(lead.width()),
            "^".repeat(marked.width().max(1)),
            self.message
        )
    }
}
