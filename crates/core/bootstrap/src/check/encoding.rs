//! Decodes the layers of base64 and gzip around user data.

use std::io::Read;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use flate2::read::MultiGzDecoder;
use stowline_definition::file::decode;

use super::MAX_BYTES;
use super::report::Reporter;

const MAX_LAYERS: usize = 4;
/// User data may carry many files, so the limit on each is far below that on the whole.
const MAX_FILE_BYTES: usize = 16 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Unwrapped {
    pub(super) content: Vec<u8>,
    /// The size that a platform counts: after base64 is undone, but still compressed.
    pub(super) size: usize,
    /// The encodings' names, outermost first.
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
        } else if let Some(decoded) =
            decode(&content).ok().and_then(|text| base64(&text)).filter(|decoded| is_document(decoded))
        {
            content = decoded;
            layers.push("base64");
        } else {
            return Ok(Unwrapped { size: compressed.unwrap_or(content.len()), content, layers });
        }
    }
    Err("the user data is encoded over and over".to_owned())
}

/// Decodes a small file that cloud-config carries in base64, and perhaps in gzip.
pub(super) fn file_content(encoded: &str) -> Option<String> {
    let mut bytes = base64(encoded)?;
    if bytes.starts_with(&GZIP) {
        bytes = gunzip(&bytes, MAX_FILE_BYTES).ok().filter(|content| content.len() <= MAX_FILE_BYTES)?;
    }
    decode(&bytes).ok()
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

/// Whether decoded bytes look like a document. Plain words can be valid base64 too, but they decode to noise.
fn is_document(bytes: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let begins_as_text =
        bytes.get(..8).is_some_and(|start| start.iter().all(is_plain) || decode(bytes).is_ok());
    bytes.starts_with(&GZIP) || begins_as_text
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Plain,
    Utf8WithBom,
    Utf16,
}

/// Returns the encoding that the byte-order mark names, if there is one. Most consumers do not expect a mark.
pub(super) fn form(bytes: &[u8]) -> Encoding {
    match encoding_rs::Encoding::for_bom(bytes) {
        None => Encoding::Plain,
        Some((encoding, _)) if encoding == encoding_rs::UTF_8 => Encoding::Utf8WithBom,
        Some(_) => Encoding::Utf16,
    }
}

/// Decodes the bytes, or reports that they are not text and returns `None`.
pub(super) fn text(bytes: &[u8], reporter: &mut Reporter) -> Option<String> {
    decode(bytes).map_err(|error| reporter.error(error.line, format!("the line {}", error.problem))).ok()
}
