//! Parameter Store: names, records and versions.

pub(super) mod list;
pub(super) mod read;
pub(super) mod write;

use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_engine::vault::Vault;
use stowline_gateway::input::{required, required_text};
use stowline_gateway::{ApiError, Leader};
use stowline_model::record::Document;
use stowline_model::time::Timestamp;
use stowline_wire::ssm::{ParameterTier, ParameterType, ResourceTypeForTagging};

use crate::rack::{MAX_VERSIONS, PARAMETERS, record_key, version_key};
use crate::tags::Tags;
use crate::{malformed, shaped, source};

pub(crate) const NOT_FOUND: &str = "ParameterNotFound";
const MAX_NAME_CHARACTERS: usize = 1011;
const MAX_LEVELS: usize = 15;

#[derive(Clone, Serialize, Deserialize)]
struct Parameter {
    /// As it was created, with or without a slash in front.
    name: String,
    latest: Details,
    tags: Tags,
}

/// All of a version but its value.
#[derive(Clone, Serialize, Deserialize)]
struct Details {
    number: i64,
    at: Timestamp,
    kind: ParameterType,
    tier: ParameterTier,
    data_type: String,
    description: Option<String>,
    key_id: Option<String>,
    pattern: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Version {
    details: Details,
    sealed: String,
}

/// One version of one parameter.
pub(crate) struct Found {
    name: String,
    version: Version,
}

pub(crate) fn reseal(vault: &Vault, key: &str, body: &Document) -> Result<Option<Document>, ApiError> {
    PARAMETERS.reseal(vault, (key, body), |version: &mut Version| &mut version.sealed)
}

/// `db` and `/db` have one ARN, so they are one parameter.
fn path(name: &str) -> String {
    format!("/{}", name.strip_prefix('/').unwrap_or(name))
}

pub(crate) fn arn(leader: &Leader, name: &str) -> String {
    leader.arns.of("ssm", format_args!("parameter{}", path(name)))
}

/// The name in a name or an ARN, and the version that follows it.
pub(crate) fn split(reference: &str) -> (&str, Option<&str>) {
    let reference = reference.trim_matches(' ');
    let resource = source::arn(reference, "ssm").and_then(|(_, it)| it.strip_prefix("parameter"));
    // `parameter/${name}` is a common way to build an ARN, also for names that begin with a slash.
    let resource = resource.map(|it| if it.starts_with("//") { &it[1..] } else { it });
    let name = resource.unwrap_or(reference);
    name.split_once(':').map_or((name, None), |(name, selector)| (name, Some(selector)))
}

pub(crate) fn check_name(name: &str) -> Result<(), ApiError> {
    let path = path(name).to_ascii_lowercase();
    let plain = |level: &str| {
        !level.is_empty() && level.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    let rule = if name.len() > MAX_NAME_CHARACTERS {
        return Err(malformed(format!(
            "A parameter's name can have at most {MAX_NAME_CHARACTERS} characters."
        )));
    } else if !path[1..].split('/').all(plain) {
        "can have only letters, digits and _.- between its slashes"
    } else if name.contains('/') && !name.starts_with('/') {
        "must be a fully qualified name: one with a slash in it begins with a slash"
    } else if path.starts_with("/aws") || path.starts_with("/ssm") {
        "cannot begin with aws or ssm, which are reserved"
    } else if path.matches('/').count() > MAX_LEVELS {
        let message = format!("A parameter's name can have at most {MAX_LEVELS} levels.");
        return Err(ApiError::new("HierarchyLevelLimitExceededException", message));
    } else {
        return Ok(());
    };
    Err(malformed(format!("The parameter name {name:?} {rule}.")))
}

impl Parameter {
    fn find(control: &Control, name: &str) -> Result<Option<Self>, ApiError> {
        PARAMETERS.get(control, &record_key(&path(name)))
    }

    fn named(control: &Control, name: &str) -> Result<Self, ApiError> {
        let missing = || ApiError::new(NOT_FOUND, format!("The parameter {name} does not exist."));
        Self::find(control, name)?.ok_or_else(missing)
    }

    /// For the operations that take a name or an ARN, but no version.
    fn whole(control: &Control, reference: &str) -> Result<Self, ApiError> {
        match split(reference) {
            (name, None) => Self::named(control, name),
            _ => Self::named(control, reference),
        }
    }

    fn tagged(
        control: &Control,
        kind: Option<ResourceTypeForTagging>,
        id: Option<String>,
    ) -> Result<Self, ApiError> {
        if shaped(required(kind, "ResourceType"))? != ResourceTypeForTagging::Parameter {
            return Err(ApiError::new("InvalidResourceType", "Only parameters have tags here."));
        }
        Self::whole(control, &shaped(required_text(id, "ResourceId"))?).map_err(|error| {
            match &*error.body.kind {
                NOT_FOUND => ApiError::new("InvalidResourceId", error.body.message),
                _ => error,
            }
        })
    }

    fn key(&self) -> String {
        record_key(&path(&self.name))
    }

    fn version_key(&self, number: i64) -> String {
        version_key(&path(&self.name), number)
    }

    /// Those of the versions that are still kept.
    fn numbers(&self) -> std::ops::RangeInclusive<i64> {
        (self.latest.number + 1 - MAX_VERSIONS as i64).max(1)..=self.latest.number
    }

    fn version(&self, control: &Control, number: i64) -> Result<Option<Found>, ApiError> {
        let version = PARAMETERS.get(control, &self.version_key(number))?;
        Ok(version.map(|version| Found { name: self.name.clone(), version }))
    }
}

impl Found {
    /// `reference` is a name or an ARN, with any version.
    pub(crate) fn look_up(control: &Control, reference: &str) -> Result<Self, ApiError> {
        let (name, selector) = split(reference);
        let parameter = Parameter::named(control, name)?;
        let number = selector.map_or(Some(parameter.latest.number), |text| text.parse().ok());
        number.map(|number| parameter.version(control, number)).transpose()?.flatten().ok_or_else(|| {
            let (asked, (first, last)) = (selector.unwrap_or_default(), parameter.numbers().into_inner());
            let message = format!("The parameter {name} has no version {asked:?}. It has {first} to {last}.");
            ApiError::new("ParameterVersionNotFound", message)
        })
    }

    pub(crate) fn value(&self, leader: &Leader) -> Result<String, ApiError> {
        let key = version_key(&path(&self.name), self.version.details.number);
        Ok(PARAMETERS.unseal(&leader.vault, &key, &self.version.sealed)?)
    }

    /// A SecureString stays encrypted for a caller who does not ask otherwise.
    fn shown(&self, leader: &Leader, decrypt: Option<bool>) -> Result<String, ApiError> {
        if self.version.details.kind == ParameterType::SecureString && decrypt != Some(true) {
            return Ok(self.version.sealed.clone());
        }
        self.value(leader)
    }
}
