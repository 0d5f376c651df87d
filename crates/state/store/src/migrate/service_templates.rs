//! Plans each deployment's template again from its task definition, and pins its images to what its tasks run.
//!
//! The server of format 2 left out of a template what it did not support, such as FireLens, and pinned no image.
//! Running tasks stay as they are, and no new deployment begins.

use std::collections::BTreeMap;

use serde_json::{Value, from_value, to_value};
use stowline_definition::{Plan, document};
use stowline_model::observation::ContainerObservation;
use stowline_model::spec::ImagePin;

use super::rows::{Rows, Selection};
use crate::Error;

/// Each deployment's id maps to the builds of its containers, by their names.
type Builds = BTreeMap<Option<u64>, BTreeMap<String, ImagePin>>;

pub(super) fn migrate(rows: &mut Rows<'_>) -> Result<(), Error> {
    let mut definitions = BTreeMap::new();
    rows.read(Selection::Records("revision/"), |row| {
        let revision = &row["revision"];
        let name = format!("{}:{}", revision["family"], revision["number"]);
        definitions.extend(revision["definition"].as_str().map(|json| (name, json.to_owned())));
        Ok(())
    })?;
    let (running, mut pinned) = (running_builds(rows)?, Builds::new());
    rows.rewrite(Selection::Records("service/"), |row| {
        let members = row.get_mut("service").and_then(Value::as_object_mut).into_iter().flatten();
        let deployments = members.flat_map(|(name, value)| match (name.as_str(), value) {
            ("earlier", Value::Array(earlier)) => &mut earlier[..],
            ("primary", primary) => std::slice::from_mut(primary),
            _ => &mut [],
        });
        for deployment in deployments {
            let (id, spec) = (deployment["id"].as_u64(), &deployment["template"]["spec"]);
            let Some(json) = definitions.get(&format!("{}:{}", spec["family"], spec["revision"])) else {
                continue;
            };
            let Ok(mut definition) = document::read(json) else { continue };
            definition.revision = from_value(spec["revision"].clone())?;
            // Only overrides, constraints and strategies can be refused, and there are none.
            let Ok(Plan { mut spec, rules }) = stowline_definition::plan(&definition, None, &[], &[]) else {
                continue;
            };
            let template = &mut deployment["template"];
            spec.public = template["options"]["network"]["assign_public_ip"] == true;
            (template["spec"], template["rules"]) = (to_value(&spec)?, to_value(rules)?);

            let mut pins = running.get(&id).cloned().unwrap_or_default();
            pins.retain(|name, _| {
                spec.position(name).is_some_and(|index| spec.containers[index].is_pinnable())
            });
            deployment["pins"]["images"] = to_value(&pins)?;
            pinned.insert(id, pins);
        }
        Ok(())
    })?;
    rows.rewrite(Selection::History("revision"), |revision| {
        if let Some(pins) = pinned.get(&revision["id"].as_u64()) {
            revision["pins"] = to_value(pins)?;
        }
        Ok(())
    })
}

/// Returns the builds that each deployment's newest live tasks have reported.
fn running_builds(rows: &mut Rows<'_>) -> Result<Builds, Error> {
    let mut launches = BTreeMap::new();
    rows.read(Selection::LiveLaunches, |launch| {
        let containers = launch["spec"]["containers"].as_array().into_iter().flatten();
        let names =
            Vec::from_iter(containers.filter_map(|container| container["name"].as_str().map(str::to_owned)));
        launches
            .extend(launch["owner"]["deployment"].as_u64().map(|id| (launch["key"].as_u64(), (id, names))));
        Ok(())
    })?;
    let mut builds = Builds::new();
    rows.read(Selection::LiveTasks, |task| {
        let Some((deployment, names)) = launches.get(&task["launch"].as_u64()) else {
            return Ok(());
        };
        let seen: Option<Vec<ContainerObservation>> = from_value(task["observation"]["containers"].clone())?;
        let pins = names.iter().zip(seen.iter().flatten());
        // Tasks come oldest first, so a newer one's build replaces an older one's.
        builds
            .entry(Some(*deployment))
            .or_default()
            .extend(pins.filter_map(|(name, seen)| Some((name.clone(), seen.image_pin()?))));
        Ok(())
    })?;
    Ok(builds)
}
