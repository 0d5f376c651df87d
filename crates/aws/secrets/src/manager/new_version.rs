//! The value that a request adds to a secret.
//!
//! A request's token is the id of the version that it makes, so a repeated request finds its version there. It
//! then succeeds only if the value is the same. That value is in a cold row, which no step can read under the lock.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use stowline_control::Control;
use stowline_gateway::input::present;
use stowline_gateway::{ApiError, Caller, ColdRows, Leader};
use stowline_model::table::Cold;
use stowline_model::time::Timestamp;
use stowline_trust::random;

use super::stages::Version;
use super::{EXISTS, Secret};
use crate::storage::associated_data;
use crate::validation_error;

const MAX_VALUE_BYTES: usize = 65_536;

/// Checks a request's token, or makes one up if it has none.
pub(super) fn token(given: Option<String>) -> Result<String, ApiError> {
    match present(given) {
        None => Ok(random::as_uuid(&random::hex::<16>())),
        Some(token) if (32..=64).contains(&token.len()) && token.chars().all(|c| c.is_ascii_graphic()) => {
            Ok(token)
        }
        Some(_) => Err(validation_error("ClientRequestToken has 32 to 64 printable ASCII characters.")),
    }
}

pub(super) struct NewVersion {
    pub(super) id: String,
    /// The value, which is Base64 if it is binary.
    text: String,
    binary: bool,
}

/// What a secret already has under the id of a new version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Existing {
    Nothing,
    SameValue,
    OtherValue,
}

impl NewVersion {
    /// Returns `None` for a request that gives no value.
    pub(super) fn parse(
        id: &str,
        string: Option<String>,
        binary: Option<String>,
    ) -> Result<Option<Self>, ApiError> {
        let (bytes, text, binary) = match (string, binary) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(ApiError::invalid("Give SecretString or SecretBinary, not both."));
            }
            (Some(text), None) => (text.len(), text, false),
            (None, Some(text)) => {
                let bytes =
                    STANDARD.decode(&text).map_err(|_| validation_error("SecretBinary is not Base64."))?;
                (bytes.len(), text, true)
            }
        };
        if !(1..=MAX_VALUE_BYTES).contains(&bytes) {
            return Err(validation_error(format!("A secret's value has 1 to {MAX_VALUE_BYTES} bytes.")));
        }
        Ok(Some(Self { id: id.to_owned(), text, binary }))
    }

    /// Adds the version with these stages, unless the request is a repeat.
    pub(super) fn add_to(
        &self,
        secret: &mut Secret,
        existing: Existing,
        stages: &[String],
        leader: &Leader,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        let id = self.id.clone();
        match existing {
            Existing::SameValue => Ok(()),
            Existing::OtherValue => {
                Err(ApiError::new(EXISTS, format!("The version {id} exists, with another value.")))
            }
            Existing::Nothing => {
                let value =
                    Cold::new(&leader.vault.seal(&associated_data(secret, &id), self.text.as_bytes()));
                let version = Version { id, stages: Default::default(), at: now, binary: self.binary, value };
                secret.versions.add(version, stages)
            }
        }
    }
}

/// Runs a step that may add `new` to the secret that `find` gives, and tells the step what that secret already has
/// under the same id. Only a request whose id is taken waits for the store before its step.
pub(super) async fn decide<T>(
    leader: &Leader,
    caller: &Caller,
    new: Option<&NewVersion>,
    find: impl Fn(&Control) -> Option<Arc<Secret>>,
    step: impl Fn(&mut Control, Timestamp, Existing) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let Some(new) = new else {
        return leader.decide(caller, |control, now| step(control, now, Existing::Nothing)).await;
    };
    let find_version = |control: &Control, cold_rows: &mut ColdRows| {
        find(control)?.version(None, Some(&new.id), cold_rows).ok()
    };
    let (mut compared, mut existing) = (None, Existing::Nothing);
    loop {
        let decided = leader.decide(caller, |control, now| {
            let current =
                find_version(control, &mut ColdRows::default()).map(|found| found.version.value.id());
            (current == compared).then(|| step(control, now, existing)).transpose()
        });
        if let Some(result) = decided.await? {
            return Ok(result);
        }
        let (found, cold_rows) =
            leader.view_with_cold_rows(|control, cold_rows| Ok(find_version(control, cold_rows))).await?;
        compared = found.as_ref().map(|found| found.version.value.id());
        existing = match found {
            None => Existing::Nothing,
            Some(found)
                if found.is_binary() == new.binary && found.value(leader, &cold_rows)? == new.text =>
            {
                Existing::SameValue
            }
            Some(_) => Existing::OtherValue,
        };
    }
}
