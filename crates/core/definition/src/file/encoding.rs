//! The one decoder for files that people type. Keys, secrets and programs' output are bytes, and never come here.
//!
//! Nothing is guessed, since a wrong guess would change values in silence.

use super::MAX_FILE_BYTES;

/// Why bytes are not text. The message does not name the file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {problem}")]
pub struct NotText {
    pub line: usize,
    /// What is wrong with the line, and how to fix it.
    pub problem: String,
}

/// Decodes UTF-8, or the encoding that a byte-order mark names. Line endings stay as they are.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let (mut line, mut previous) = (1, '\n');
    for character in text.chars() {
        let problem = match character {
            char::REPLACEMENT_CHARACTER if is_malformed => {
                &format!("is not valid {}; save the file as UTF-8", encoding.name())
            }
            '\0' => {
                "holds a NUL byte, as UTF-32 and UTF-16 without a byte-order mark do; save the file as UTF-8"
            }
            '\u{1a}' => "holds Ctrl-Z, the end-of-file mark of old Windows tools; remove it",
            '\u{feff}' if matches!(previous, '\n' | '\r') => {
                "begins with a stray byte-order mark, as when files were joined; remove it"
            }
            _ => {
                line += usize::from(character == '\r' || (character == '\n' && previous != '\r'));
                previous = character;
                continue;
            }
        };
        return Err(NotText { line, problem: problem.to_owned() });
    }
    Ok(text.into_owned())
}

/// Returns the text of a file, with every line ending as a line feed. The error does not name the file.
pub fn source(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    Ok(decode(bytes).map_err(|error| error.to_string())?.replace("\r\n", "\n").replace('\r', "\n"))
}
