//! The key file, and the key that its bytes give.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use stowline_files::Damage;
use stowline_trust::{data_dir, random, token};

use super::{Error, Key};

const MIN_KEY_BYTES: usize = 32;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Returns the text of a key that was saved as text, whichever editor saved it. Returns `None` for any other
/// file, whose bytes are used as they are.
///
/// This is part of the store's format. A change to it locks somebody out, so it shares no code with other readers.
fn text(bytes: &[u8]) -> Option<String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match bytes {
        _ if bytes.len() > MAX_TEXT_BYTES => None,
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=0xff, 0, 0, 0, ..]
        | [0, 0, 0, 1..=0xff, ..] => None,
        [1..=0xff, 0, ..] | [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0, 1..=0xff, ..] | [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    }?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0']);
    (!text.contains('\0')).then(|| text.replace("\r\n", "\n").replace('\r', "\n").trim().to_owned())
}

fn derive(bytes: &[u8]) -> Option<Key> {
    let text = text(bytes);
    let material = text.as_deref().map_or(bytes, str::as_bytes);
    (material.len() >= MIN_KEY_BYTES).then(|| Key(Sha256::digest(material).into()))
}

fn content(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })
}

pub(super) fn read(path: &Path) -> Result<Key, Error> {
    derive(&content(path)?).ok_or_else(|| Error::Short(path.to_owned()))
}

/// Reports a key file that is too short to hold a key. Only the store can tell that a key is wrong.
pub fn damage(path: &Path) -> Option<Damage> {
    let remedy = "put your copy of it back, or start the server with --replace-key and lose its secrets";
    matches!(read(path), Err(Error::Short(_)))
        .then(|| Damage::new(path, "it is too short to hold a key", remedy))
}

pub(super) fn make(path: &Path) -> Result<Key, Error> {
    data_dir::write_file(path, format!("{}\n", random::hex::<32>()).as_bytes())?;
    read(path)
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// Returns the file in which the next key waits for a rotation.
pub(super) fn next(path: &Path) -> PathBuf {
    beside(path, ".new")
}

/// Returns the key of the store whose check this is, from the file or from the next one.
pub(super) fn find(path: &Path, check: &str) -> Result<Key, Error> {
    // In this order, since another server on the machine may be moving the one over the other.
    if let Some(key) = read(&next(path)).ok().filter(|key| key.fits(check)) {
        return Ok(key);
    }
    Some(read(path)?).filter(|key| key.fits(check)).ok_or_else(|| Error::WrongKey(path.to_owned()))
}

/// Moves the next file into place if it holds `key`. The file that it replaces is kept, for older backups.
pub(super) fn promote(path: &Path, key: Key) -> Result<(), Error> {
    let next = next(path);
    if read(&next).ok() != Some(key) {
        return Ok(());
    }
    let old = if path.exists() { content(path)? } else { Vec::new() };
    if let Some(old_key) = derive(&old).filter(|old| *old != key) {
        let kept = beside(path, &format!(".old-{}", &token::digest(old_key.0)[..8]));
        data_dir::write_file(&kept, &old)?;
        tracing::info!("backups from before the rotation need the key that is now in {}", kept.display());
    }
    // The usual way to make the next file leaves it readable by all.
    let _ = fs::metadata(path).and_then(|old| fs::set_permissions(&next, old.permissions()));
    fs::rename(&next, path).map_err(|cause| data_dir::Error::Io { action: "move", path: next, cause }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789abcdef0123456789abcdef";

    fn wide(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    fn hashes(file: &[u8], material: &[u8]) -> bool {
        derive(file) == Some(Key(Sha256::digest(material).into()))
    }

    #[test]
    fn text_gives_one_key_however_it_was_saved() {
        for (before, after) in [
            ("", ""),
            ("", "\n"),
            ("\u{feff}", "\r\n"),
            ("\u{feff}\u{feff} ", "\u{a0}\t\r"),
            ("\n", "\r\n\u{1a}\0\0"),
        ] {
            let text = format!("{before}{KEY}{after}");
            for file in
                [text.clone().into_bytes(), wide(&text, u16::to_le_bytes), wide(&text, u16::to_be_bytes)]
            {
                assert!(hashes(&file, KEY.as_bytes()), "{file:?}");
            }
        }
        assert!(hashes(format!("{KEY}\r\n{KEY}\r{KEY}\r\n").as_bytes(), [KEY; 3].join("\n").as_bytes()));
    }

    #[test]
    fn anything_else_is_taken_byte_for_byte() {
        for file in [
            [b" \xff", KEY.as_bytes(), b"\r\n"].concat(),
            format!("{KEY}\0{KEY}\n").into_bytes(),
            KEY.chars().flat_map(|character| u32::from(character).to_le_bytes()).collect(),
            [wide(KEY, u16::to_le_bytes), vec![b'\n']].concat(),
            [wide(KEY, u16::to_be_bytes), vec![0xd8, 0]].concat(),
            format!("{KEY}{}", " ".repeat(MAX_TEXT_BYTES)).into_bytes(),
        ] {
            assert!(hashes(&file, &file), "{:?}", &file[..40.min(file.len())]);
        }
        assert!(derive(b"").is_none() && derive(format!("{}\n\n", &KEY[1..]).as_bytes()).is_none());
    }
}
