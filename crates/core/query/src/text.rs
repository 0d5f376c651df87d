//! Makes users' text safe to print.

/// Spells out the characters that could drive a terminal, break a line or reorder what is shown.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let invisible = matches!(
            c,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        );
        if c.is_control() || invisible {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Escapes the text, and cuts it to a length that suits a one-line message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARACTERS: usize = 130;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => escape(&text[..end]) + "...",
        None => escape(text),
    }
}
