//! The tags of parameters and secrets, which follow ECS's rules.

use stowline_gateway::ApiError;
use stowline_model::table::ResourceRow;
use stowline_wire::ecs;

use crate::validation_error;

const MAX_TAGS: usize = 50;

/// Adds or replaces tags. `too_many` names the exception for more tags than a resource can have.
pub(crate) fn add(
    row: &mut impl ResourceRow,
    given: impl IntoIterator<Item = (Option<String>, Option<String>)>,
    too_many: &str,
) -> Result<(), ApiError> {
    let given: Vec<_> = given.into_iter().map(|(key, value)| ecs::Tag { key, value }).collect();
    stowline_definition::validate_tags(&given).map_err(validation_error)?;
    let tags = row.tags_mut();
    tags.extend(given.into_iter().map(|tag| (tag.key.unwrap_or_default(), tag.value.unwrap_or_default())));
    if tags.len() > MAX_TAGS {
        return Err(ApiError::new(too_many, format!("A resource can have at most {MAX_TAGS} tags.")));
    }
    Ok(())
}

pub(crate) fn remove(row: &mut impl ResourceRow, keys: &[String]) {
    row.tags_mut().retain(|key, _| !keys.contains(key));
}
