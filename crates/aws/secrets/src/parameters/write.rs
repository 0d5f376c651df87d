//! The operations that change parameters.

use regex::RegexBuilder;
use stowline_control::Control;
use stowline_gateway::input::{at_most, batch, present, required, required_text};
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_model::time::Timestamp;
use stowline_wire::ssm::{self, ParameterTier, ParameterType};

use super::read::MAX_NAMES;
use super::{Details, NOT_FOUND, Parameter, Version, check_name};
use crate::rack::{Changes, PARAMETERS};
use crate::{malformed, shaped, tags};

const STANDARD_BYTES: usize = 4096;
const ADVANCED_BYTES: usize = 8192;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const DEFAULT_KEY: &str = "alias/aws/ssm";
const DATA_TYPES: [&str; 3] = ["text", "aws:ec2:image", "aws:ssm:integration"];

pub(crate) async fn put(
    leader: &Leader,
    caller: &Caller,
    mut request: ssm::PutParameterRequest,
) -> Reply<ssm::PutParameterRequest> {
    let name = shaped(required_text(request.name.take(), "Name"))?.trim_matches(' ').to_owned();
    check_name(&name)?;
    let value = shaped(required_text(request.value.take(), "Value"))?;
    check_members(&request)?;
    leader
        .decide(caller, |control, now| {
            let old = Parameter::find(control, &name)?;
            if old.is_some() && request.overwrite != Some(true) {
                let message =
                    format!("The parameter {name} already exists. Set Overwrite to replace its value.");
                return Err(ApiError::new("ParameterAlreadyExists", message));
            }
            let details = next(old.as_ref().map(|old| &old.latest), &request, &value, now)?;
            let mut changes = Changes::default();
            let (name, tags) = old.map_or((name, Default::default()), |old| (old.name, old.tags));
            let mut parameter = Parameter { name, latest: details.clone(), tags };
            add_tags(&mut parameter, request.tags.unwrap_or_default())?;
            if *parameter.numbers().start() > 1 {
                changes.remove(parameter.version_key(parameter.numbers().start() - 1));
            }
            let reply = ssm::PutParameterResult { version: Some(details.number), tier: Some(details.tier) };
            let key = parameter.version_key(details.number);
            let sealed = PARAMETERS.seal(&leader.vault, &key, &value);
            changes.put(key, &Version { details, sealed })?;
            save(control, &parameter, changes).map(|()| reply)
        })
        .await
}

fn check_members(request: &ssm::PutParameterRequest) -> Result<(), ApiError> {
    shaped(at_most(request.description.as_deref(), "Description", 1024))?;
    shaped(at_most(request.allowed_pattern.as_deref(), "AllowedPattern", 1024))?;
    shaped(at_most(request.key_id.as_deref(), "KeyId", 256))?;
    if request.data_type.as_deref().is_some_and(|given| !given.is_empty() && !DATA_TYPES.contains(&given)) {
        return Err(malformed(format!("DataType must be one of {}.", DATA_TYPES.join(", "))));
    }
    if request.overwrite == Some(true) && request.tags.as_ref().is_some_and(|tags| !tags.is_empty()) {
        return Err(malformed("Tags and Overwrite cannot be used together. Use AddTagsToResource."));
    }
    Ok(())
}

/// What a request leaves out stays as it was.
fn next(
    old: Option<&Details>,
    request: &ssm::PutParameterRequest,
    value: &str,
    now: Timestamp,
) -> Result<Details, ApiError> {
    let kept = |given: &Option<String>, of: fn(&Details) -> Option<String>| {
        present(given.clone().or_else(|| old.and_then(of)))
    };
    let kind = shaped(required(request.r#type.or(old.map(|old| old.kind)), "Type"))?;
    let key_id = match (kind, present(request.key_id.clone())) {
        (ParameterType::SecureString, _) => {
            kept(&request.key_id, |old| old.key_id.clone()).or_else(|| Some(DEFAULT_KEY.to_owned()))
        }
        (_, None) => None,
        (_, Some(_)) => return Err(malformed("KeyId is only for the type SecureString.")),
    };
    let tier = tier(old.map(|old| old.tier), request.tier, value.len())?;
    let pattern = kept(&request.allowed_pattern, |old| old.pattern.clone());
    if let Some(pattern) = &pattern {
        check_pattern(pattern, value)?;
    }
    let data_type = kept(&request.data_type, |old| Some(old.data_type.clone()));
    Ok(Details {
        number: old.map_or(1, |old| old.number + 1),
        at: now,
        kind,
        tier,
        data_type: data_type.unwrap_or_else(|| DATA_TYPES[0].to_owned()),
        description: kept(&request.description, |old| old.description.clone()),
        key_id,
        pattern,
    })
}

fn tier(
    old: Option<ParameterTier>,
    asked: Option<ParameterTier>,
    bytes: usize,
) -> Result<ParameterTier, ApiError> {
    use ParameterTier::{Advanced, IntelligentTiering, Standard};
    let (tier, limit) = match (old, asked) {
        (Some(Advanced), Some(Standard)) => {
            return Err(malformed("An advanced parameter cannot go back to the standard tier."));
        }
        (Some(Advanced), _) | (_, Some(Advanced)) => (Advanced, ADVANCED_BYTES),
        (_, Some(IntelligentTiering)) if bytes > STANDARD_BYTES => (Advanced, ADVANCED_BYTES),
        (_, Some(Standard | IntelligentTiering) | None) => (Standard, STANDARD_BYTES),
    };
    if bytes > limit {
        return Err(malformed(format!(
            "A value can have at most {STANDARD_BYTES} bytes, or {ADVANCED_BYTES} in the Advanced tier."
        )));
    }
    Ok(tier)
}

fn check_pattern(pattern: &str, value: &str) -> Result<(), ApiError> {
    let whole = RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(MAX_PATTERN_BYTES).build();
    let unusable =
        |error| ApiError::new("InvalidAllowedPatternException", format!("AllowedPattern: {error}"));
    if !whole.map_err(unusable)?.is_match(value) {
        let message = format!("The value does not match the allowed pattern {pattern}.");
        return Err(ApiError::new("ParameterPatternMismatchException", message));
    }
    Ok(())
}

fn save(control: &mut Control, parameter: &Parameter, mut changes: Changes) -> Result<(), ApiError> {
    changes.put(parameter.key(), parameter)?;
    PARAMETERS.write(control, changes)
}

fn remove(control: &mut Control, reference: &str) -> Result<(), ApiError> {
    let (parameter, mut changes) = (Parameter::whole(control, reference)?, Changes::default());
    parameter.numbers().for_each(|number| changes.remove(parameter.version_key(number)));
    changes.remove(parameter.key());
    PARAMETERS.write_regardless(control, changes)
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: ssm::DeleteParameterRequest,
) -> Reply<ssm::DeleteParameterRequest> {
    let name = shaped(required_text(request.name, "Name"))?;
    leader.decide(caller, |control, _| remove(control, &name)).await.map(|()| ssm::DeleteParameterResult {})
}

pub(crate) async fn delete_many(
    leader: &Leader,
    caller: &Caller,
    request: ssm::DeleteParametersRequest,
) -> Reply<ssm::DeleteParametersRequest> {
    let names = shaped(batch(request.names, "Names", MAX_NAMES))?;
    leader
        .decide(caller, |control, _| {
            let (mut deleted, mut invalid) = (Vec::new(), Vec::new());
            for name in std::collections::BTreeSet::from_iter(names) {
                match remove(control, &name) {
                    Ok(()) => deleted.push(name),
                    Err(error) if error.body.kind == NOT_FOUND => invalid.push(name),
                    Err(error) => return Err(error),
                }
            }
            Ok(ssm::DeleteParametersResult {
                deleted_parameters: Some(deleted),
                invalid_parameters: Some(invalid),
            })
        })
        .await
}

fn add_tags(parameter: &mut Parameter, given: Vec<ssm::Tag>) -> Result<(), ApiError> {
    tags::add(&mut parameter.tags, given.into_iter().map(|tag| (tag.key, tag.value)), "TooManyTagsError")
}

pub(crate) async fn tag(
    leader: &Leader,
    caller: &Caller,
    request: ssm::AddTagsToResourceRequest,
) -> Reply<ssm::AddTagsToResourceRequest> {
    let given = shaped(required(request.tags, "Tags"))?;
    leader
        .decide(caller, |control, _| {
            let mut parameter = Parameter::tagged(control, request.resource_type, request.resource_id)?;
            add_tags(&mut parameter, given)?;
            save(control, &parameter, Changes::default()).map(|()| ssm::AddTagsToResourceResult {})
        })
        .await
}

pub(crate) async fn untag(
    leader: &Leader,
    caller: &Caller,
    request: ssm::RemoveTagsFromResourceRequest,
) -> Reply<ssm::RemoveTagsFromResourceRequest> {
    let keys = shaped(required(request.tag_keys, "TagKeys"))?;
    leader
        .decide(caller, |control, _| {
            let mut parameter = Parameter::tagged(control, request.resource_type, request.resource_id)?;
            parameter.tags.retain(|key, _| !keys.contains(key));
            save(control, &parameter, Changes::default()).map(|()| ssm::RemoveTagsFromResourceResult {})
        })
        .await
}
