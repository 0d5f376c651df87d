//! Finds a name that an update's labels use and that nothing in the cluster defines.
//!
//! Tasks share services and middlewares, so a definition alone cannot show that a name is mistyped.

use std::collections::{BTreeMap, BTreeSet};

use stowline_control::Control;
use stowline_model::service::{Service, ServiceStatus};
use stowline_model::spec::{ContainerSpec, TaskSpec};
use stowline_model::time::Timestamp;

use super::labels::{self, Definitions, Key};
use super::mistakes::references;
use crate::LabelError;

fn read<'a>(spec: &'a TaskSpec, group: &str) -> Vec<(&'a ContainerSpec, Definitions)> {
    let enabled = spec.containers.iter().filter(|container| labels::is_enabled(container));
    enabled
        .filter_map(|container| {
            Some((container, labels::read(spec, container, &super::default_name(group, container)).ok()?))
        })
        .collect()
}

/// Returns the names that a task's routers need, directly or not, and that the task does not define. Each
/// comes with the first container that uses it.
fn external_names<'a>(spec: &'a TaskSpec, group: &str) -> BTreeMap<Key, (&'a ContainerSpec, LabelError)> {
    let containers = read(spec, group);
    let objects = containers
        .iter()
        .flat_map(|(container, own)| own.objects.iter().map(|(key, object)| (key, (*container, object))));
    let objects = BTreeMap::from_iter(objects);
    let mut steps =
        Vec::from_iter(objects.keys().filter(|key| key.section == "routers").map(|&key| key.clone()));
    let (mut seen, mut external_names) = (BTreeSet::new(), BTreeMap::new());
    while let Some(key) = steps.pop() {
        let (container, object) = objects[&key];
        for (option, section, name) in references(object) {
            match key.resolve(section, name).filter(|named| seen.insert(named.clone())) {
                Some(named) if objects.contains_key(&named) => steps.push(named),
                Some(named) => {
                    let reason = format!("no service or task of the cluster defines {}", named.label());
                    external_names.insert(named, (container, key.error(option, reason)));
                }
                None => {}
            }
        }
    }
    external_names
}

/// Finds the first undefined name. One that the service already uses is allowed, since the update takes no
/// route away for it.
pub(crate) fn first_undefined<'a>(
    control: &Control,
    service: &Service,
    spec: &'a TaskSpec,
    now: Timestamp,
) -> Option<(&'a ContainerSpec, LabelError)> {
    let mut missing = external_names(spec, &service.group());
    let used = external_names(&service.target()?.template.spec, &service.group());
    missing.retain(|key, _| !used.contains_key(key));
    if missing.is_empty() {
        return None;
    }
    let others = control
        .services(&service.cluster, None)
        .filter(|other| other.key != service.key && other.status == ServiceStatus::Active);
    let deployed = others
        .flat_map(|other| other.deployments().map(|deployment| (&deployment.template.spec, other.group())));
    let serving = control.endpoints(&service.cluster, now).ok()?;
    let standalone = serving.iter().map(|(live, _)| &live.launch).filter(|launch| launch.owner.is_none());
    for (spec, group) in deployed.chain(standalone.map(|launch| (&launch.spec, launch.group.clone()))) {
        for (_, definitions) in read(spec, &group) {
            missing.retain(|key, _| !definitions.objects.contains_key(key));
        }
    }
    missing.into_values().next()
}
