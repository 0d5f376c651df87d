//! A secret as Parameter Store shows it, under `/aws/reference/secretsmanager/`.

use serde_json::json;
use stowline_control::Control;
use stowline_gateway::{ApiError, Leader};
use stowline_wire::{Timestamp, ssm};

use super::former::split_arn;
use super::{Found, Secret};
use crate::source::SECRET_AS_PARAMETER;
use crate::{malformed, parameters};

pub(crate) struct Reference<'a> {
    /// A name or an ARN.
    pub(crate) id: &'a str,
    /// A version's id, or else a stage.
    selector: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// `text` follows the prefix.
    pub(crate) fn new(text: &'a str) -> Self {
        let id = split_arn(text).map_or_else(|| text.split(':').next().unwrap_or(text), |(arn, _)| arn);
        Self { id, selector: text[id.len()..].strip_prefix(':') }
    }

    pub(crate) fn ending(&self) -> &'a str {
        split_arn(self.id).map_or(self.id, |(_, ending)| ending)
    }

    pub(crate) fn version(&self, control: &Control, secret: Secret) -> Result<Found, ApiError> {
        let id = self.selector.filter(|selector| secret.versions.get(selector).is_some());
        secret.version(control, self.selector.filter(|_| id.is_none()), id)
    }

    pub(crate) fn look_up(&self, control: &Control, decrypt: Option<bool>) -> Result<Found, ApiError> {
        if decrypt != Some(true) {
            return Err(malformed(
                "WithDecryption flag must be True for retrieving a Secret Manager secret.",
            ));
        }
        let secret = Secret::to_read(control, &Some(self.id.to_owned()));
        secret.and_then(|secret| self.version(control, secret)).map_err(|error| {
            match error.status.is_client_error() {
                true => ApiError::new(parameters::NOT_FOUND, error.body.message),
                false => error,
            }
        })
    }

    /// A binary secret has its value only in `SourceResult`.
    pub(crate) fn render(&self, leader: &Leader, found: &Found) -> Result<ssm::Parameter, ApiError> {
        let (value, arn, at) =
            (found.value(leader)?, found.secret.arn(leader), Timestamp(found.version.at.0));
        let source = json!({
            "ARN": arn,
            "name": found.secret.name,
            "versionId": found.version.id,
            if found.is_binary() { "secretBinary" } else { "secretString" }: value,
            "versionStages": found.version.stages,
            "createdDate": at,
        });
        Ok(ssm::Parameter {
            name: Some(format!("{SECRET_AS_PARAMETER}{}", self.id)),
            r#type: Some(ssm::ParameterType::SecureString),
            value: (!found.is_binary()).then_some(value),
            version: Some(0),
            selector: self.selector.map(|selector| format!(":{selector}")),
            source_result: Some(source.to_string()),
            last_modified_date: Some(at),
            arn: Some(arn),
            data_type: None,
        })
    }
}
