//! The rules for the tags of any resource.

use std::collections::BTreeSet;

use stowline_wire::ecs::Tag;

use crate::Invalid;
use crate::members::text;

const MAX_TAGS: usize = 50;
const MAX_KEY_CHARACTERS: usize = 128;
const MAX_VALUE_CHARACTERS: usize = 256;

/// Whether the key is one that only AWS itself may set.
pub(crate) fn is_reserved(key: &str) -> bool {
    key.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case("aws:"))
}

pub fn validate_tags(tags: &[Tag]) -> Result<(), Invalid> {
    if tags.len() > MAX_TAGS {
        let message = format!("A resource can have at most {MAX_TAGS} tags, but {} were given.", tags.len());
        return Err(Invalid::new("tags", message));
    }
    let mut keys = BTreeSet::new();
    for (index, tag) in tags.iter().enumerate() {
        let key = text(&tag.key);
        let (member, message) = if !(1..=MAX_KEY_CHARACTERS).contains(&key.chars().count()) {
            ("key", format!("The key of tags[{index}] must be 1 to {MAX_KEY_CHARACTERS} characters long."))
        } else if is_reserved(key) {
            ("key", format!("Tag key '{key}' starts with 'aws:', which is reserved."))
        } else if !keys.insert(key) {
            ("key", format!("Tag key '{key}' is given more than once."))
        } else if text(&tag.value).chars().count() > MAX_VALUE_CHARACTERS {
            ("value", format!("The value of tag '{key}' is longer than {MAX_VALUE_CHARACTERS} characters."))
        } else {
            continue;
        };
        return Err(Invalid::new(format!("tags[{index}].{member}"), message));
    }
    Ok(())
}
