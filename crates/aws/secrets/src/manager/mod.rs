//! Secrets Manager: records, the ways to name one, and the end of a recovery window.

pub(super) mod former;
pub(super) mod list;
pub(super) mod migration;
pub(super) mod read;
pub(super) mod reference;
mod stages;
pub(super) mod write;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_definition::secret::split_suffix;
use stowline_engine::vault::Vault;
use stowline_gateway::input::required_text;
use stowline_gateway::{ApiError, Caller, Leader};
use stowline_model::record::Document;
use stowline_model::time::Timestamp;

use self::stages::{Version, Versions};
use crate::rack::{Changes, SECRETS, parse, record_key, version_key};
use crate::tags::Tags;
use crate::{malformed, shaped, source};

const NOT_FOUND: &str = "ResourceNotFoundException";
const BAD_TOKEN: &str = "InvalidNextTokenException";
const MAX_NAME_CHARACTERS: usize = 512;
/// Followed by a time and a name, so that the next secret to go is the first entry.
const DUE: &str = "due/";
/// Keeps one step short when many windows end together.
const MAX_PURGES: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secret {
    pub(crate) name: String,
    /// Ends the ARN, and tells this secret from an earlier one of the same name.
    suffix: String,
    /// By their suffixes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    former_arns: BTreeMap<String, String>,
    /// Of the request that created it.
    token: String,
    description: Option<String>,
    key_id: Option<String>,
    tags: Tags,
    created_at: Timestamp,
    changed_at: Timestamp,
    deletion: Option<Deletion>,
    versions: Versions,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Deletion {
    asked_at: Timestamp,
    due_at: Timestamp,
}

/// One version of one secret.
pub(crate) struct Found {
    secret: Secret,
    version: Version,
    sealed: String,
}

pub(crate) fn check_name(name: &str) -> Result<(), ApiError> {
    if !(1..=MAX_NAME_CHARACTERS).contains(&name.len())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "/_+=.@-".contains(c))
    {
        return Err(malformed(format!(
            "A secret's name has 1 to {MAX_NAME_CHARACTERS} letters, digits and characters of /_+=.@-."
        )));
    }
    Ok(())
}

pub(crate) fn reseal(vault: &Vault, key: &str, body: &Document) -> Result<Option<Document>, ApiError> {
    SECRETS.reseal(vault, (key, body), |sealed: &mut String| sealed)
}

/// As [`Leader::decide`], once the secrets whose recovery window has ended are gone.
pub(crate) async fn decide<T>(
    leader: &Leader,
    caller: &Caller,
    step: impl FnOnce(&mut Control, Timestamp) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    leader.decide(caller, |control, now| purge(control, now).and_then(|()| step(control, now))).await
}

pub(crate) fn purge(control: &mut Control, now: Timestamp) -> Result<(), ApiError> {
    for _ in 0..MAX_PURGES {
        let next = SECRETS.under(control, DUE).next().map(parse::<(Timestamp, String)>).transpose()?;
        let Some((_, name)) = next.filter(|(due_at, _)| *due_at <= now) else { break };
        let Some(secret) = Secret::named(control, &name)? else { break };
        secret.remove(control)?;
    }
    Ok(())
}

impl Secret {
    pub(crate) fn named(control: &Control, name: &str) -> Result<Option<Self>, ApiError> {
        SECRETS.get(control, &record_key(name))
    }

    /// By the end of its ARN, or `with_former` of one that it has recorded, and then by that of a partial ARN.
    /// No other suffix leads to it, since `db-testEU` may be the name of a secret that is missing.
    pub(crate) fn by_ending(
        control: &Control,
        ending: &str,
        with_former: bool,
    ) -> Result<Option<Self>, ApiError> {
        let (name, suffix) = split_suffix(ending).unwrap_or_default();
        match Self::named(control, name)? {
            Some(it) if it.suffix == suffix || (with_former && it.former_arns.contains_key(suffix)) => {
                Ok(Some(it))
            }
            _ => Self::named(control, ending),
        }
    }

    fn find(control: &Control, id: &Option<String>, with_former: bool) -> Result<Self, ApiError> {
        let id = shaped(required_text(id.clone(), "SecretId"))?;
        let ending = source::arn(&id, "secretsmanager").and_then(|(_, it)| it.strip_prefix("secret:"));
        let found = ending
            .map_or_else(|| Self::named(control, &id), |it| Self::by_ending(control, it, with_former))?;
        found.ok_or_else(|| {
            let advice = ending.filter(|_| with_former).and_then(|it| former::advice(control, &id, it).ok());
            let advice = advice.map(|advice| format!(". {advice}")).unwrap_or_default();
            ApiError::new(NOT_FOUND, format!("Secrets Manager can't find the specified secret: {id}{advice}"))
        })
    }

    /// A former ARN does not do here, so that whatever managed the earlier secret cannot change or delete this one.
    fn get(control: &Control, id: &Option<String>) -> Result<Self, ApiError> {
        Self::find(control, id, false)
    }

    fn to_read(control: &Control, id: &Option<String>) -> Result<Self, ApiError> {
        Self::find(control, id, true)
    }

    /// Terraform knows this refusal by its words.
    fn in_use(self) -> Result<Self, ApiError> {
        if self.deletion.is_none() {
            return Ok(self);
        }
        let message = format!(
            "The secret {0} cannot be used because it was marked for deletion. \
             `aws secretsmanager restore-secret --secret-id {0}` brings it back.",
            self.name
        );
        Err(ApiError::new("InvalidRequestException", message))
    }

    fn arn(&self, leader: &Leader) -> String {
        leader.arns.of("secretsmanager", format_args!("secret:{}-{}", self.name, self.suffix))
    }

    fn due_key(&self, deletion: Deletion) -> String {
        format!("{DUE}{:020}/{}", deletion.due_at.0, self.name)
    }

    /// `None` restores it.
    fn schedule(&mut self, control: &mut Control, deletion: Option<Deletion>) -> Result<(), ApiError> {
        let mut changes = Changes::default();
        if let Some(old) = std::mem::replace(&mut self.deletion, deletion) {
            changes.remove(self.due_key(old));
        }
        if let Some(new) = deletion {
            changes.put(self.due_key(new), &(new.due_at, &self.name))?;
        }
        changes.put(record_key(&self.name), self)?;
        SECRETS.write_regardless(control, changes)
    }

    fn remove(&self, control: &mut Control) -> Result<(), ApiError> {
        let mut changes = Changes::default();
        self.versions.iter().for_each(|version| changes.remove(version_key(&self.name, &version.id)));
        self.deletion.into_iter().for_each(|deletion| changes.remove(self.due_key(deletion)));
        changes.remove(record_key(&self.name));
        SECRETS.write_regardless(control, changes)
    }

    /// The current version, unless a stage or an id says otherwise. Both must name the same one.
    pub(crate) fn version(
        self,
        control: &Control,
        stage: Option<&str>,
        id: Option<&str>,
    ) -> Result<Found, ApiError> {
        let secret = self.in_use()?;
        let stage = stage.or(id.is_none().then_some(stages::CURRENT));
        let fits = |version: &&Version| {
            id.is_none_or(|id| version.id == id) && stage.is_none_or(|stage| version.stages.contains(stage))
        };
        let Some(version) = secret.versions.iter().find(fits).cloned() else {
            let asked =
                [id.map(|id| format!("the id {id}")), stage.map(|stage| format!("the stage {stage}"))];
            let asked = asked.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            let message = format!(
                "The secret {0} has no version with {asked}. \
                 `aws secretsmanager put-secret-value --secret-id {0} --secret-string VALUE` adds a version.",
                secret.name
            );
            return Err(ApiError::new(NOT_FOUND, message));
        };
        let sealed = SECRETS.get(control, &version_key(&secret.name, &version.id))?;
        let sealed = sealed.ok_or_else(|| ApiError::server("A stored version has no value."))?;
        Ok(Found { secret, version, sealed })
    }
}

impl Found {
    pub(crate) fn name(&self) -> &str {
        &self.secret.name
    }

    pub(crate) fn is_binary(&self) -> bool {
        self.version.binary
    }

    /// In Base64, if it is binary.
    pub(crate) fn value(&self, leader: &Leader) -> Result<String, ApiError> {
        Ok(SECRETS.unseal(&leader.vault, &version_key(&self.secret.name, &self.version.id), &self.sealed)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_goes_when_its_window_ends_unless_it_was_restored() {
        let mut control = crate::rack::tests::empty_control();
        for (name, due_at, restored) in [("late", 1000, false), ("soon", 999, false), ("kept", 5, true)] {
            let mut secret = Secret::new(name.to_owned(), String::new(), Timestamp(0));
            let deletion = Deletion { asked_at: Timestamp(0), due_at: Timestamp(due_at) };
            secret.schedule(&mut control, Some(deletion)).unwrap();
            secret.schedule(&mut control, Some(deletion).filter(|_| !restored)).unwrap();
        }
        for (now, expected) in [(998, "kept late soon"), (999, "kept late"), (5000, "kept")] {
            purge(&mut control, Timestamp(now)).unwrap();
            let left =
                SECRETS.records(&control, None).into_iter().map(|it| parse::<Secret>(&it).unwrap().name);
            assert_eq!(left.collect::<Vec<_>>().join(" "), expected);
        }
    }
}
