//! Takes off the base64 and gzip that user data travels in.

use std::io::Read;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use flate2::read::MultiGzDecoder;

use super::MAX_BYTES;

const MAX_LAYERS: usize = 4;
/// User data may carry many files, so each may grow to far less than the whole.
const MAX_FILE_BYTES: usize = 16 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Unwrapped {
    pub(super) content: Vec<u8>,
    /// The size that a platform counts: after base64 is undone, but still compressed.
    pub(super) size: usize,
    /// From the outside in.
    pub(super) layers: Vec<&'static str>,
}

pub(super) fn unwrap(bytes: &[u8]) -> Result<Unwrapped, String> {
    let (mut content, mut layers, mut compressed) = (bytes.to_vec(), Vec::new(), None);
    while layers.len() <= MAX_LAYERS {
        if content.len() > MAX_BYTES {
            return Err(format!(
                "the user data is over {} MiB, a size that no platform takes",
                MAX_BYTES >> 20
            ));
        }
        if content.starts_with(&GZIP) {
            compressed.get_or_insert(content.len());
            content =
                gunzip(&content, MAX_BYTES).map_err(|error| format!("the gzip data is damaged: {error}"))?;
            layers.push("gzip");
        } else if let Some(decoded) = base64(&text(&content).0).filter(|decoded| is_document(decoded)) {
            content = decoded;
            layers.push("base64");
        } else {
            return Ok(Unwrapped { size: compressed.unwrap_or(content.len()), content, layers });
        }
    }
    Err("the user data is encoded over and over".to_owned())
}

/// The text of a small file that cloud-config carries in base64, and perhaps in gzip.
pub(super) fn file_content(encoded: &str) -> Option<String> {
    let mut bytes = base64(encoded)?;
    if bytes.starts_with(&GZIP) {
        bytes = gunzip(&bytes, MAX_FILE_BYTES).ok().filter(|content| content.len() <= MAX_FILE_BYTES)?;
    }
    String::from_utf8(bytes).ok()
}

fn gunzip(bytes: &[u8], limit: usize) -> std::io::Result<Vec<u8>> {
    let mut content = Vec::new();
    MultiGzDecoder::new(bytes).take(limit as u64 + 1).read_to_end(&mut content)?;
    Ok(content)
}

fn base64(text: &str) -> Option<Vec<u8>> {
    let lenient = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let joined: String = text.trim().trim_matches('"').split_ascii_whitespace().collect();
    GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(joined).ok()
}

/// Plain words can be valid base64 too, but they decode to noise.
fn is_document(bytes: &[u8]) -> bool {
    let (text, _) = text(bytes);
    let noise = |character: char| character == char::REPLACEMENT_CHARACTER || character < '\t';
    bytes.starts_with(&GZIP) || (bytes.len() >= 8 && !text.chars().take(32).any(noise))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    Utf8WithMark,
    Utf16,
}

/// The text without its byte-order mark. What cannot be decoded becomes U+FFFD.
pub(super) fn text(bytes: &[u8]) -> (String, Form) {
    let (encoding, form) = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => (encoding_rs::UTF_16LE, Form::Utf16),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => (encoding_rs::UTF_16BE, Form::Utf16),
        [0xef, 0xbb, 0xbf, ..] => (encoding_rs::UTF_8, Form::Utf8WithMark),
        _ => (encoding_rs::UTF_8, Form::Plain),
    };
    (encoding.decode_with_bom_removal(bytes).0.into_owned(), form)
}
