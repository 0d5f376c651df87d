//! The tags of parameters and secrets, which follow ECS's rules.

use std::collections::BTreeMap;

use stowline_gateway::ApiError;
use stowline_wire::ecs;

use crate::malformed;

const MAX_TAGS: usize = 50;

pub(crate) type Tags = BTreeMap<String, String>;

/// `too_many` is the exception when they come to more than a resource can have.
pub(crate) fn add(
    tags: &mut Tags,
    given: impl IntoIterator<Item = (Option<String>, Option<String>)>,
    too_many: &str,
) -> Result<(), ApiError> {
    let given: Vec<_> = given.into_iter().map(|(key, value)| ecs::Tag { key, value }).collect();
    stowline_definition::validate_tags(&given).map_err(malformed)?;
    tags.extend(given.into_iter().map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default())));
    if tags.len() > MAX_TAGS {
        return Err(ApiError::new(too_many, format!("A resource can have at most {MAX_TAGS} tags.")));
    }
    Ok(())
}
