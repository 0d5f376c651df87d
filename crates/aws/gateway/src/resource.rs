//! What a request acts on, as its line in the route table states it.

use serde::Serialize;
use serde_json::Value;
use stowline_wire::{secretsmanager, ssm};

use crate::{ApiError, Leader, Route, cluster_name};

const MAX_SUBJECTS: usize = 20;
const MAX_SUBJECT_BYTES: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resource {
    /// The ARN is made from the request alone, so a denial that shows it reveals nothing.
    pub arn: String,
    /// The handler will act on the resource in this cluster. A resource that all clusters share has none.
    pub cluster: Option<String>,
}

/// The context is what a [`Kind`] knows of the request.
pub struct Context<'a> {
    pub leader: &'a Leader,
    /// This is the cluster that the field `cluster` names, or else the default one.
    pub cluster: &'a str,
}

/// Finds the resource that a name or an ARN means. A field that is absent or empty is passed as empty text.
pub type Kind = fn(&Context<'_>, &str) -> Result<Option<Resource>, ApiError>;

/// The field names a cluster, which is the default one if the field is empty.
pub const CLUSTER: Kind = |context, reference| {
    let name = cluster_name(Some(reference));
    Ok(Some(Resource { arn: context.leader.arns.cluster(name), cluster: Some(name.to_owned()) }))
};

/// The field names a cluster, or no resource if it is empty.
pub const OPTIONAL_CLUSTER: Kind =
    |context, reference| if reference.is_empty() { Ok(None) } else { CLUSTER(context, reference) };

/// Returns a resource that all clusters share, unless `reference` is empty. `arn` is asked only for a plain
/// name.
pub fn shared(reference: &str, arn: impl FnOnce() -> String) -> Result<Option<Resource>, ApiError> {
    Ok((!reference.is_empty()).then(|| Resource { arn: as_arn(reference, arn), cluster: None }))
}

/// Returns the reference itself if it is an ARN, and otherwise the ARN that `arn` makes of it.
pub fn as_arn(reference: &str, arn: impl FnOnce() -> String) -> String {
    if stowline_wire::Arn::is_meant(reference) { reference.to_owned() } else { arn() }
}

/// A member is one field of a request.
pub struct Member {
    field: &'static str,
    values: Vec<String>,
    kind: Option<Kind>,
}

impl Member {
    /// `path` leads to the field from the request's type.
    pub fn new(path: &'static str, value: &impl Serialize) -> Self {
        Self::of_value(path, serde_json::to_value(value).unwrap_or_default())
    }

    fn of_value(path: &'static str, value: Value) -> Self {
        let text = |value| match value {
            Value::String(text) => Some(text),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let values = match value {
            Value::Array(items) => items.into_iter().filter_map(text).collect(),
            value => Vec::from_iter(text(value)),
        };
        Self { field: path.rsplit('.').next().unwrap_or(path).trim(), values, kind: None }
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }
}

pub(crate) fn resources(leader: &Leader, members: &[Member]) -> Result<Vec<Resource>, ApiError> {
    let cluster =
        members.iter().find(|member| member.field == "cluster").and_then(|member| member.values.first());
    let context = Context { leader, cluster: cluster_name(cluster.map(String::as_str)) };
    let mut resources = Vec::new();
    for Member { values, kind, .. } in members {
        let Some(kind) = kind else { continue };
        for reference in values.iter().map(String::as_str).chain(values.is_empty().then_some("")) {
            resources.extend(kind(&context, reference)?);
        }
    }
    Ok(resources)
}

/// Returns the audit log's `MEMBER=VALUE` for each value, with the member spelt as in its API.
pub(crate) fn subjects(route: &Route, members: &[Member]) -> Vec<String> {
    let plain_words = usize::from(![ssm::API, secretsmanager::API].contains(route.api));
    let subjects = members.iter().flat_map(|Member { field, values, .. }| {
        let spell = |(index, word): (usize, &str)| match word.split_at_checked(1) {
            Some((first, rest)) if index >= plain_words => first.to_ascii_uppercase() + rest,
            _ => word.to_owned(),
        };
        let name: String = field.split('_').enumerate().map(spell).collect();
        values
            .iter()
            .map(move |value| format!("{name}={}", &value[..value.floor_char_boundary(MAX_SUBJECT_BYTES)]))
    });
    subjects.take(MAX_SUBJECTS).collect()
}
