//! Reading requests, and the checks that many operations share.

use serde_json::error::Category;
use stowline_wire::{Operation, ecs, secretsmanager, ssm};

use crate::{ApiError, Caller, members};

/// The deepest request of the APIs that are served has under ten levels.
const MAX_NESTING: usize = 64;

/// Checks the nesting beforehand, because the parser skips unknown members at any depth and would not notice.
fn is_nested_too_deeply(json: &[u8]) -> bool {
    let (mut depth, mut in_text, mut escaped) = (0usize, false, false);
    json.iter().any(|&byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_text = !in_text,
            b'{' | b'[' if !in_text => depth += 1,
            b'}' | b']' if !in_text => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_NESTING
    })
}

pub fn parse<R: Operation>(caller: &Caller, body: &[u8]) -> Result<R, ApiError> {
    let body = body.trim_ascii();
    let malformed = |problem| ApiError::new("SerializationException", problem);
    // Derived code would read a list as an object's members in order.
    if body.first().is_some_and(|&first| first != b'{') {
        return Err(malformed("The body must be a JSON object.".to_owned()));
    }
    if is_nested_too_deeply(body) {
        return Err(malformed(format!("The body is nested over {MAX_NESTING} levels deep.")));
    }
    let body = if body.is_empty() { b"{}" } else { body };
    let mut json = serde_json::Deserializer::from_slice(body);
    let request = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let (path, cause) = (error.path(), error.inner());
        if cause.classify() != Category::Data {
            return malformed(format!("The body is not valid JSON: {cause}."));
        }
        // The parser's own message would quote the secret.
        if ["Value", "SecretString", "SecretBinary"].contains(&&*path.to_string()) {
            return malformed(format!("{path} must be a string."));
        }
        let cause = cause.to_string();
        let registering = R::NAME == ecs::RegisterTaskDefinitionRequest::NAME;
        let is_of_secrets = [ssm::API, secretsmanager::API].contains(R::API);
        match cause.strip_prefix("unknown variant") {
            Some(rest) if registering && rest.starts_with(" `distinctInstance`") => {
                ApiError::client("constraint.type 'distinctInstance' is not supported.")
            }
            Some(rest) if registering => ApiError::client(format!("{path} has the invalid value{rest}.")),
            Some(rest) if is_of_secrets => {
                ApiError::new("ValidationException", format!("{path} has the invalid value{rest}."))
            }
            Some(rest) => ApiError::invalid(format!("{path} has the invalid value{rest}.")),
            None if path.iter().next().is_none() => malformed(format!("{cause}.")),
            None => malformed(format!("{path}: {cause}.")),
        }
    })?;
    json.end().map_err(|cause| malformed(format!("The body is not valid JSON: {cause}.")))?;
    members::check::<R>(caller, body)?;
    Ok(request)
}

pub fn required<T>(value: Option<T>, member: &str) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::invalid(format!("{member} is required.")))
}

/// Treats an empty string as absent, since scripts send one for a variable that is not set.
pub fn present(value: Option<String>) -> Option<String> {
    value.filter(|text| !text.is_empty())
}

pub fn required_text(value: Option<String>, member: &str) -> Result<String, ApiError> {
    required(present(value), member)
}

/// Requires a list of one to `limit` items.
pub fn batch<T>(items: Option<Vec<T>>, member: &str, limit: usize) -> Result<Vec<T>, ApiError> {
    match items.unwrap_or_default() {
        items if items.is_empty() => Err(ApiError::invalid(format!("{member} cannot be empty."))),
        items if items.len() > limit => {
            Err(ApiError::invalid(format!("{member} can have at most {limit} items.")))
        }
        items => Ok(items),
    }
}

pub fn at_most(text: Option<&str>, member: &str, limit: usize) -> Result<(), ApiError> {
    if text.is_some_and(|text| text.chars().count() > limit) {
        return Err(ApiError::invalid(format!("{member} can have at most {limit} characters.")));
    }
    Ok(())
}

pub fn includes<T: PartialEq>(include: &Option<Vec<T>>, field: T) -> bool {
    include.as_ref().is_some_and(|fields| fields.contains(&field))
}
