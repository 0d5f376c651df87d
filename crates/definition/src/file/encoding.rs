//! Bytes to text. Nothing is guessed: a legacy code page would silently change values.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::MAX_FILE_BYTES;

/// Decodes UTF-8 or UTF-16, and drops byte-order marks. The error does not name the file.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = match bytes {
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=0xff, 0, 0, 0, ..]
        | [0, 0, 0, 1..=0xff, ..] => {
            return Err("the file is UTF-32 or not text; save it as UTF-8".to_owned());
        }
        // With no mark, UTF-16 shows in its first character, which is ASCII in every format read here.
        [1..=0xff, 0, ..] => (UTF_16LE, 0),
        [0, 1..=0xff, ..] => (UTF_16BE, 0),
        _ => Encoding::for_bom(bytes).unwrap_or((UTF_8, 0)),
    };
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
    if malformed {
        let sound = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = sound.matches('\n').count() + 1;
        return Err(format!("line {line} is not valid {}; save the file as UTF-8", encoding.name()));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The text of a file, with every line ending as a line feed.
pub fn source(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    // Old Windows tools end a file with Ctrl-Z, or pad it with NULs.
    let text = decode(bytes)?.trim_end_matches(['\u{1a}', '\0']).replace("\r\n", "\n").replace('\r', "\n");
    // The YAML parser would take a NUL for the end of the file.
    match text.split_once('\0') {
        Some((before, _)) => {
            let line = before.matches('\n').count() + 1;
            Err(format!("line {line} holds a NUL byte, so this is not a text file"))
        }
        None => Ok(text),
    }
}
