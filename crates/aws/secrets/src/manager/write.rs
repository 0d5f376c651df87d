//! The operations that change secrets.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use stowline_control::Control;
use stowline_definition::secret::SUFFIX_CHARACTERS;
use stowline_gateway::input::{at_most, batch, present, required, required_text};
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_model::time::Timestamp;
use stowline_trust::random;
use stowline_wire::{Empty, secretsmanager as sm};

use super::former::split_arn;
use super::stages::{CURRENT, MAX_STAGES, Version};
use super::{Deletion, Secret, check_name, decide};
use crate::rack::{Changes, SECRETS, record_key, version_key};
use crate::{malformed, shaped, tags};

const MAX_VALUE_BYTES: usize = 65_536;
const RECOVERY_DAYS: std::ops::RangeInclusive<i64> = 7..=30;
const EXISTS: &str = "ResourceExistsException";

struct Value {
    /// In Base64, if it is binary.
    text: String,
    binary: bool,
}

fn value(string: Option<String>, binary: Option<String>) -> Result<Option<Value>, ApiError> {
    let (bytes, value) = match (string, binary) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(ApiError::invalid("Give SecretString or SecretBinary, not both.")),
        (Some(text), None) => (text.len(), Value { text, binary: false }),
        (None, Some(text)) => {
            let bytes = STANDARD.decode(&text).map_err(|_| malformed("SecretBinary is not Base64."))?;
            (bytes.len(), Value { text, binary: true })
        }
    };
    if !(1..=MAX_VALUE_BYTES).contains(&bytes) {
        return Err(malformed(format!("A secret's value has 1 to {MAX_VALUE_BYTES} bytes.")));
    }
    Ok(Some(value))
}

/// A request's token is the id of the version that it makes.
fn token(given: Option<String>) -> Result<String, ApiError> {
    match present(given) {
        None => Ok(random::as_uuid(&random::hex::<16>())),
        Some(token) if (32..=64).contains(&token.len()) && token.chars().all(|c| c.is_ascii_graphic()) => {
            Ok(token)
        }
        Some(_) => Err(malformed("ClientRequestToken has 32 to 64 printable ASCII characters.")),
    }
}

impl Secret {
    pub(super) fn new(name: String, token: String, now: Timestamp) -> Self {
        Self {
            name,
            suffix: std::iter::repeat_with(fastrand::alphanumeric).take(SUFFIX_CHARACTERS).collect(),
            former_arns: Default::default(),
            token,
            description: None,
            key_id: None,
            tags: Default::default(),
            created_at: now,
            changed_at: now,
            deletion: None,
            versions: Default::default(),
        }
    }

    /// An empty text clears what an absent one keeps.
    fn describe_as(&mut self, description: Option<String>, key_id: Option<String>) -> Result<(), ApiError> {
        shaped(at_most(description.as_deref(), "Description", 2048))?;
        shaped(at_most(key_id.as_deref(), "KmsKeyId", 2048))?;
        self.description = present(description.or(self.description.take()));
        self.key_id = present(key_id.or(self.key_id.take()));
        Ok(())
    }

    fn add_tags(&mut self, given: Vec<sm::Tag>) -> Result<(), ApiError> {
        tags::add(
            &mut self.tags,
            given.into_iter().map(|tag| (tag.key, tag.value)),
            "InvalidParameterException",
        )
    }

    fn holds(&self, leader: &Leader, control: &Control, id: &str, value: &Value) -> Result<bool, ApiError> {
        if self.versions.get(id).is_none_or(|version| version.binary != value.binary) {
            return Ok(false);
        }
        Ok(self.clone().version(control, None, Some(id))?.value(leader)? == value.text)
    }

    /// A repeated request changes nothing.
    fn add_version(
        &mut self,
        leader: &Leader,
        (control, now): (&Control, Timestamp),
        id: &str,
        value: &Value,
        stages: &[String],
    ) -> Result<Changes, ApiError> {
        let mut changes = Changes::default();
        if self.versions.get(id).is_none() {
            let version =
                Version { id: id.to_owned(), stages: Default::default(), at: now, binary: value.binary };
            if let Some(dropped) = self.versions.add(version, stages)? {
                changes.remove(version_key(&self.name, dropped.id));
            }
            let key = version_key(&self.name, id);
            changes.put(key.clone(), &SECRETS.seal(&leader.vault, &key, &value.text))?;
        } else if !self.holds(leader, control, id, value)? {
            return Err(ApiError::new(EXISTS, format!("The version {id} exists, with another value.")));
        }
        Ok(changes)
    }

    fn save(&mut self, control: &mut Control, mut changes: Changes, now: Timestamp) -> Result<(), ApiError> {
        self.changed_at = now;
        changes.put(record_key(&self.name), self)?;
        SECRETS.write(control, changes)
    }
}

/// Changes a secret that is not marked for deletion. After an error nothing has changed.
async fn change(
    leader: &Leader,
    caller: &Caller,
    id: &Option<String>,
    edit: impl FnOnce(&mut Secret, (&Control, Timestamp)) -> Result<Changes, ApiError>,
) -> Result<Secret, ApiError> {
    decide(leader, caller, |control, now| {
        let mut secret = Secret::get(control, id)?.in_use()?;
        let changes = edit(&mut secret, (control, now))?;
        secret.save(control, changes, now).map(|()| secret)
    })
    .await
}

pub(crate) async fn create(
    leader: &Leader,
    caller: &Caller,
    request: sm::CreateSecretRequest,
) -> Reply<sm::CreateSecretRequest> {
    let name = shaped(required(request.name, "Name"))?;
    check_name(&name)?;
    let (id, value) =
        (token(request.client_request_token)?, value(request.secret_string, request.secret_binary)?);
    let secret = decide(leader, caller, |control, now| {
        if let Some(old) = Secret::named(control, &name)? {
            if old.deletion.is_some() {
                let message = format!(
                    "A secret named {name} is already scheduled for deletion. Restore it, or delete it without recovery."
                );
                return Err(ApiError::new("InvalidRequestException", message));
            }
            let repeated = match &value {
                Some(value) => old.holds(leader, control, &id, value)?,
                None => old.token == id,
            };
            let taken = || ApiError::new(EXISTS, format!("The secret {name} already exists."));
            return repeated.then_some(old).ok_or_else(taken);
        }
        let mut secret = Secret::new(name, id.clone(), now);
        secret.describe_as(request.description, request.kms_key_id)?;
        secret.add_tags(request.tags.unwrap_or_default())?;
        let changes = value.as_ref().map(|value| secret.add_version(leader, (control, now), &id, value, &[]));
        secret.save(control, changes.transpose()?.unwrap_or_default(), now).map(|()| secret)
    })
    .await?;
    Ok(sm::CreateSecretResponse {
        arn: Some(secret.arn(leader)),
        name: Some(secret.name),
        version_id: value.map(|_| id),
        replication_status: None,
    })
}

pub(crate) async fn update(
    leader: &Leader,
    caller: &Caller,
    request: sm::UpdateSecretRequest,
) -> Reply<sm::UpdateSecretRequest> {
    let (id, value) =
        (token(request.client_request_token)?, value(request.secret_string, request.secret_binary)?);
    let secret = change(leader, caller, &request.secret_id, |secret, state| {
        secret.describe_as(request.description, request.kms_key_id)?;
        let changes =
            value.as_ref().map(|it| secret.add_version(leader, state, &id, it, &[CURRENT.to_owned()]));
        Ok(changes.transpose()?.unwrap_or_default())
    })
    .await?;
    Ok(sm::UpdateSecretResponse {
        arn: Some(secret.arn(leader)),
        name: Some(secret.name),
        version_id: value.map(|_| id),
    })
}

pub(crate) async fn put_value(
    leader: &Leader,
    caller: &Caller,
    request: sm::PutSecretValueRequest,
) -> Reply<sm::PutSecretValueRequest> {
    let id = token(request.client_request_token)?;
    let value =
        required(value(request.secret_string, request.secret_binary)?, "SecretString or SecretBinary")?;
    let stages = request.version_stages.or_else(|| Some(vec![CURRENT.to_owned()]));
    let stages = shaped(batch(stages, "VersionStages", MAX_STAGES))?;
    let add =
        |secret: &mut Secret, state: (&Control, _)| secret.add_version(leader, state, &id, &value, &stages);
    let secret = change(leader, caller, &request.secret_id, add).await?;
    Ok(sm::PutSecretValueResponse {
        arn: Some(secret.arn(leader)),
        version_stages: secret.versions.get(&id).and_then(Version::shown_stages),
        name: Some(secret.name),
        version_id: Some(id),
    })
}

pub(crate) async fn move_stage(
    leader: &Leader,
    caller: &Caller,
    request: sm::UpdateSecretVersionStageRequest,
) -> Reply<sm::UpdateSecretVersionStageRequest> {
    let stage = shaped(required_text(request.version_stage, "VersionStage"))?;
    let (from, to) = (present(request.remove_from_version_id), present(request.move_to_version_id));
    let secret = change(leader, caller, &request.secret_id, |secret, _| {
        secret.versions.shift(&stage, from.as_deref(), to.as_deref()).map(|()| Changes::default())
    })
    .await?;
    Ok(sm::UpdateSecretVersionStageResponse { arn: Some(secret.arn(leader)), name: Some(secret.name) })
}

pub(crate) async fn tag(
    leader: &Leader,
    caller: &Caller,
    request: sm::TagResourceRequest,
) -> Reply<sm::TagResourceRequest> {
    let given = shaped(required(request.tags, "Tags"))?;
    change(leader, caller, &request.secret_id, |secret, _| {
        secret.add_tags(given).map(|()| Changes::default())
    })
    .await?;
    Ok(Empty {})
}

pub(crate) async fn untag(
    leader: &Leader,
    caller: &Caller,
    request: sm::UntagResourceRequest,
) -> Reply<sm::UntagResourceRequest> {
    let keys = shaped(required(request.tag_keys, "TagKeys"))?;
    change(leader, caller, &request.secret_id, |secret, _| {
        secret.tags.retain(|key, _| !keys.contains(key));
        Ok(Changes::default())
    })
    .await?;
    Ok(Empty {})
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: sm::DeleteSecretRequest,
) -> Reply<sm::DeleteSecretRequest> {
    let days = match (request.force_delete_without_recovery == Some(true), request.recovery_window_in_days) {
        (true, None) => None,
        (false, None) => Some(*RECOVERY_DAYS.end()),
        (false, Some(days)) if RECOVERY_DAYS.contains(&days) => Some(days),
        (false, Some(_)) => return Err(ApiError::invalid("RecoveryWindowInDays must be between 7 and 30.")),
        (true, Some(_)) => {
            return Err(ApiError::invalid(
                "Give ForceDeleteWithoutRecovery or RecoveryWindowInDays, not both.",
            ));
        }
    };
    decide(leader, caller, |control, now| {
        let reply = |arn, name, at: Timestamp| sm::DeleteSecretResponse {
            arn,
            name,
            deletion_date: Some(stowline_wire::Timestamp(at.0)),
        };
        let mut secret = match Secret::get(control, &request.secret_id) {
            // As on AWS, so that a forced deletion can be repeated.
            Err(error) if days.is_none() && error.body.kind == super::NOT_FOUND => {
                let id = request.secret_id.unwrap_or_default();
                let (arn, name) = match split_arn(&id) {
                    Some((_, ending)) => (id.clone(), ending.to_owned()),
                    None => (Secret::new(id.clone(), String::new(), now).arn(leader), id),
                };
                return Ok(reply(Some(arn), Some(name), now));
            }
            found => found?,
        };
        let due_at = match (days, secret.deletion) {
            (None, _) => secret.remove(control).map(|()| now)?,
            (Some(_), Some(deletion)) => deletion.due_at,
            (Some(days), None) => {
                let due_at = now + Duration::from_secs(days.unsigned_abs() * 86_400);
                secret.schedule(control, Some(Deletion { asked_at: now, due_at })).map(|()| due_at)?
            }
        };
        Ok(reply(Some(secret.arn(leader)), Some(secret.name), due_at))
    })
    .await
}

pub(crate) async fn restore(
    leader: &Leader,
    caller: &Caller,
    request: sm::RestoreSecretRequest,
) -> Reply<sm::RestoreSecretRequest> {
    decide(leader, caller, |control, _| {
        let mut secret = Secret::get(control, &request.secret_id)?;
        secret.schedule(control, None)?;
        Ok(sm::RestoreSecretResponse { arn: Some(secret.arn(leader)), name: Some(secret.name) })
    })
    .await
}
