//! What a template holds besides the task definition that is deployed from it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::resolver::{Resolver, call};
use super::type_of;
use crate::file::tree::Entry;

#[derive(Debug, Clone, Default, Serialize)]
pub struct LeftOut {
    /// The resources' logical ids, by type. Resources whose condition is false are omitted.
    pub resources: BTreeMap<String, Vec<String>>,
    /// The template's services that run the definition.
    pub services: Vec<LeftOutService>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftOutService {
    pub id: String,
    /// The names of the service's properties, apart from `TaskDefinition`.
    pub properties: Vec<String>,
    pub name: Option<String>,
    pub desired_count: Option<u32>,
    pub is_daemon: bool,
}

pub(super) fn other_resources(definition: &Entry, resources: &[Entry], resolver: &mut Resolver) -> LeftOut {
    let mut left_out = LeftOut::default();
    for resource in resources.iter().filter(|resource| resource.key != definition.key) {
        let kind = type_of(&resource.node).unwrap_or("unknown type");
        if kind == "AWS::CDK::Metadata" || resolver.is_deployed(resource) == Some(false) {
            continue;
        }
        left_out.resources.entry(kind.to_owned()).or_default().push(resource.key.clone());
        if kind == "AWS::ECS::Service" {
            left_out.services.extend(service(resource, &definition.key, resolver));
        }
    }
    left_out
}

/// Describes the service, or returns `None` if it runs another definition.
fn service(resource: &Entry, definition: &str, resolver: &mut Resolver) -> Option<LeftOutService> {
    let written = &resource.node.entry("Properties")?.node;
    let (_, target) = call(&written.entry("TaskDefinition")?.node)?;
    let target = target.items().first().unwrap_or(target).scalar()?;
    if target.split('.').next() != Some(definition) {
        return None;
    }
    let mut value = |name| resolver.property(&resource.node, name)?.ok();
    let others = written.entries().iter().filter(|entry| !entry.is("TaskDefinition"));
    Some(LeftOutService {
        id: resource.key.clone(),
        properties: others.map(|entry| entry.key.clone()).collect(),
        name: value("ServiceName"),
        desired_count: value("DesiredCount").and_then(|count| count.parse().ok()),
        is_daemon: value("SchedulingStrategy").is_some_and(|strategy| strategy == "DAEMON"),
    })
}
