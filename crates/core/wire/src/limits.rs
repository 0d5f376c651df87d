//! How large each member of a request may be.
//!
//! The model's limit comes first, then a row of [`WIDER`], and then the default. Only requests are judged, so
//! nothing that is already stored is affected. An operation may have tighter rules of its own.

use std::fmt;

use serde_json::{Map, Value};

use crate::Shape;
use crate::support::Service;

/// A structure, its member and the limit.
pub(crate) type Row = (&'static str, &'static str, Limit);

/// In a list or a map, the limits on texts and numbers apply to each item.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limit {
    items: Option<usize>,
    /// This and `text` count characters.
    key: Option<usize>,
    text: Option<usize>,
    least: Option<i64>,
    most: Option<i64>,
}

impl Limit {
    pub(crate) const NONE: Self = Self { items: None, key: None, text: None, least: None, most: None };

    pub(crate) const fn items(self, items: usize) -> Self {
        Self { items: Some(items), ..self }
    }

    pub(crate) const fn key(self, characters: usize) -> Self {
        Self { key: Some(characters), ..self }
    }

    pub(crate) const fn text(self, characters: usize) -> Self {
        Self { text: Some(characters), ..self }
    }

    pub(crate) const fn least(self, number: i64) -> Self {
        Self { least: Some(number), ..self }
    }

    pub(crate) const fn most(self, number: i64) -> Self {
        Self { most: Some(number), ..self }
    }

    fn or(self, other: Self) -> Self {
        Self {
            items: self.items.or(other.items),
            key: self.key.or(other.key),
            text: self.text.or(other.text),
            ..self
        }
    }
}

/// The longest ARN fits, and so does the longest list that ECS's manual allows.
const DEFAULT: Limit = Limit::NONE.items(100).key(2048).text(2048);
/// ECS limits a task definition or its overrides as a whole, to 64 KiB at most, and no part of one.
const DEFINITION: Limit = Limit::NONE.items(32 << 10).key(64 << 10).text(64 << 10);
/// Stowline's own operations name nodes and tasks by the thousand.
const OWN_DEFAULT: Limit = DEFAULT.items(10_000);
/// A token holds the name of the last item, escaped and in hexadecimal.
const TOKEN: Limit = Limit::NONE.text(16 << 10);

/// Operations, or `*` for all, each with a member that needs more than the default. A row covers all that is inside
/// its member.
const WIDER: &[Row] = &[
    ("*", "nextToken", TOKEN),
    ("*", "NextToken", TOKEN),
    ("*", "overrides", DEFINITION),
    ("*", "capacityProviders", Limit::NONE.items(1000)),
    ("RegisterTaskDefinition", "containerDefinitions", DEFINITION),
    ("RegisterTaskDefinition", "volumes", DEFINITION),
    ("RegisterTaskDefinition", "proxyConfiguration", DEFINITION),
    ("RegisterTaskDefinition", "trustedExecutionConfiguration", DEFINITION),
    ("ExplainPlacement", "definition", DEFINITION),
    ("PutLogEvents", "logEvents", Limit::NONE.text(1 << 20)),
    ("PutParameter", "Value", Limit::NONE.text(8 << 10)),
    ("PutNodeGroup", "file", Limit::NONE.text(1 << 20)),
    // Linux takes no longer argument.
    ("StartExec", "command", Limit::NONE.text(128 << 10)),
];

/// A member that is past its limit. It never quotes the value, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Excess {
    /// Such as `networkConfiguration.awsvpcConfiguration.subnets`. It has no list positions.
    pub path: String,
    rule: String,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}.", self.path, self.rule)
    }
}

impl Excess {
    fn of(rule: String) -> Self {
        Self { path: String::new(), rule }
    }

    fn inside(mut self, member: &str) -> Self {
        self.path = if self.path.is_empty() { member.to_owned() } else { format!("{member}.{}", self.path) };
        self
    }
}

/// Judges a request of any operation. Members that an AWS API lacks are passed over, since nothing reads them.
pub fn check(prefix: &str, operation: &str, request: &Value) -> Result<(), Excess> {
    let service = Service::find(prefix);
    let shape = service.and_then(|service| service.request(operation));
    let default = if service.is_some() { DEFAULT } else { OWN_DEFAULT };
    let default_of = |member: &str| {
        let row = WIDER.iter().find(|(name, own, _)| *own == member && ["*", operation].contains(name));
        row.map_or(default, |(.., wider)| wider.or(default))
    };
    let walk = Walk { model: service.map_or(&[], |service| service.limits) };
    request.as_object().map_or(Ok(()), |members| walk.members(shape, members, &default_of))
}

struct Walk {
    model: &'static [Row],
}

impl Walk {
    /// With no shape, every member counts.
    fn members(
        &self,
        shape: Option<&Shape>,
        given: &Map<String, Value>,
        default_of: &dyn Fn(&str) -> Limit,
    ) -> Result<(), Excess> {
        given.iter().try_for_each(|(member, value)| {
            let default = default_of(member);
            let (inner, limit) = match shape {
                Some(Shape::Structure(name, members)) => {
                    let Some((_, inner)) = members.iter().find(|(own, _)| own == member) else {
                        return Ok(());
                    };
                    let row = self.model.iter().find(|(owner, own, _)| own == member && owner == name);
                    (Some(*inner), row.map_or(default, |(.., limit)| limit.or(default)))
                }
                _ => (None, default),
            };
            self.value(inner, value, limit, default).map_err(|excess| excess.inside(member))
        })
    }

    fn value(
        &self,
        shape: Option<&Shape>,
        value: &Value,
        limit: Limit,
        default: Limit,
    ) -> Result<(), Excess> {
        let item = match shape {
            Some(Shape::List(item) | Shape::Map(item)) => Some(*item),
            _ => None,
        };
        match (value, shape) {
            (Value::String(text), _) => characters(text, limit.text, "characters"),
            (Value::Number(number), _) => number.as_i64().map_or(Ok(()), |number| in_range(number, limit)),
            (Value::Array(items), _) => {
                at_most(items.len(), limit.items, "items")?;
                items.iter().try_for_each(|value| self.value(item, value, limit, default))
            }
            (Value::Object(members), Some(Shape::Structure(..))) => {
                self.members(shape, members, &|_| default)
            }
            (Value::Object(entries), _) => {
                at_most(entries.len(), limit.items, "items")?;
                entries.iter().try_for_each(|(key, value)| {
                    characters(key, limit.key, "characters in a key")?;
                    self.value(item, value, limit, default)
                })
            }
            (Value::Null | Value::Bool(_), _) => Ok(()),
        }
    }
}

fn at_most(count: usize, limit: Option<usize>, unit: &str) -> Result<(), Excess> {
    match limit {
        Some(limit) if count > limit => Err(Excess::of(format!("can have at most {limit} {unit}"))),
        _ => Ok(()),
    }
}

fn characters(text: &str, limit: Option<usize>, unit: &str) -> Result<(), Excess> {
    at_most(text.chars().count(), limit, unit)
}

fn in_range(number: i64, Limit { least, most, .. }: Limit) -> Result<(), Excess> {
    let rule = match (least, most) {
        (Some(least), Some(most)) if !(least..=most).contains(&number) => {
            format!("must be between {least} and {most}")
        }
        (Some(least), None) if number < least => format!("must be at least {least}"),
        (None, Some(most)) if number > most => format!("must be at most {most}"),
        _ => return Ok(()),
    };
    Err(Excess::of(rule))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::SERVICES;
    use crate::{ECS_PREFIX, EXTENSION_PREFIX, LOGS_PREFIX, SECRETS_MANAGER_PREFIX};

    /// For each text, list and map under the shape, a value in which only that is far too large.
    fn oversized(shape: &Shape) -> Vec<Value> {
        let wrapped =
            |shape, wrap: &dyn Fn(Value) -> Value| Vec::from_iter(oversized(shape).into_iter().map(wrap));
        match shape {
            Shape::Scalar => vec![json!("x".repeat((1 << 20) + 1))],
            Shape::Enumeration(..) => Vec::new(),
            Shape::List(item) => [wrapped(item, &|it| json!([it])), vec![json!(vec![(); 40_000])]].concat(),
            Shape::Map(item) => {
                [wrapped(item, &|it| json!({"a": it})), vec![json!({"k".repeat(70_000): ""})]].concat()
            }
            Shape::Structure(_, members) => {
                members.iter().flat_map(|&(name, shape)| wrapped(shape, &|it| json!({name: it}))).collect()
            }
        }
    }

    #[test]
    fn no_member_of_any_request_is_without_a_limit() {
        for service in SERVICES {
            for &(operation, shape) in service.requests {
                for request in oversized(shape) {
                    assert!(
                        check(service.prefix, operation, &request).is_err(),
                        "{:.200}",
                        request.to_string()
                    );
                }
            }
        }
    }

    #[test]
    fn the_model_comes_before_the_default_and_the_limit_itself_passes() {
        let text = |length| "é".repeat(length);
        let cases: [(_, _, &dyn Fn(usize) -> Value, _); 8] = [
            (ECS_PREFIX, "RunTask", &|n| json!({"platformVersion": text(n)}), 2048),
            (ECS_PREFIX, "RunTask", &|n| json!({"tags": [{"key": text(n)}]}), 128),
            (ECS_PREFIX, "RunTask", &|n| json!({"capacityProviderStrategy": [{"weight": n}]}), 1000),
            (
                ECS_PREFIX,
                "RegisterTaskDefinition",
                &|n| json!({"containerDefinitions": [{"command": [text(n)]}]}),
                65_536,
            ),
            (LOGS_PREFIX, "TagResource", &|n| json!({"tags": {text(n): ""}}), 128),
            (LOGS_PREFIX, "PutLogEvents", &|n| json!({"logEvents": vec![json!({}); n]}), 10_000),
            (SECRETS_MANAGER_PREFIX, "CreateSecret", &|n| json!({"SecretBinary": "A".repeat(n)}), 87_384),
            (EXTENSION_PREFIX, "CreateJoinToken", &|n| json!({"attributes": {"a": text(n)}}), 2048),
        ];
        for (prefix, operation, request, limit) in cases {
            assert_eq!(check(prefix, operation, &request(limit)), Ok(()));
            let excess = check(prefix, operation, &request(limit + 1)).unwrap_err().to_string();
            assert!(excess.contains(&format!(" {limit}")) && !excess.contains('é'), "{excess}");
        }
    }
}
