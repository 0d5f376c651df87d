//! Attributes that are set and removed through the API.

use std::collections::BTreeMap;

use stowline_model::attribute::{
    self, Attributes, BUILT_IN, CPU_ARCHITECTURE, MAX_CUSTOM, OS_FAMILY, OS_TYPE,
};
use stowline_model::id::InstanceId;

use crate::{Control, Error};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttributeChange {
    pub instance: InstanceId,
    pub name: String,
    pub value: Option<String>,
}

/// Returns whether the API may set the attribute. A false platform or capability would send tasks to a node that cannot
/// run them.
pub(crate) fn is_writable(name: &str) -> bool {
    let descriptive = BUILT_IN.contains(&name) && ![OS_TYPE, OS_FAMILY, CPU_ARCHITECTURE].contains(&name);
    attribute::is_custom(name) || descriptive
}

fn check_writable(name: &str) -> Result<(), Error> {
    if is_writable(name) { Ok(()) } else { Err(Error::AttributeReadOnly(name.to_owned())) }
}

pub(crate) fn custom_count(attributes: &Attributes) -> usize {
    attributes.keys().filter(|name| attribute::is_custom(name)).count()
}

impl Control {
    pub fn put_attributes(&mut self, cluster: &str, changes: &[AttributeChange]) -> Result<(), Error> {
        self.cluster(cluster)?;
        let mut outcome: BTreeMap<InstanceId, Attributes> = BTreeMap::new();
        for AttributeChange { instance, name, value } in changes {
            attribute::validate(name, value.as_deref())?;
            check_writable(name)?;
            let record = &self.registered_instance(cluster, *instance)?.record;
            let attributes = outcome.entry(*instance).or_insert_with(|| record.attributes());
            let added = attributes.insert(name.clone(), value.clone()).is_none();
            if added && attribute::is_custom(name) && custom_count(attributes) > MAX_CUSTOM {
                return Err(Error::TooManyAttributes(*instance));
            }
        }
        for AttributeChange { instance, name, value } in changes {
            self.change_instance(*instance, |record| {
                record.put_attributes.insert(name.clone(), value.clone());
            });
        }
        Ok(())
    }

    /// Returns the attributes that existed, with the values that they had.
    pub fn delete_attributes(
        &mut self,
        cluster: &str,
        changes: &[AttributeChange],
    ) -> Result<Vec<AttributeChange>, Error> {
        self.cluster(cluster)?;
        let mut deleted = Vec::new();
        for change in changes {
            attribute::validate(&change.name, None)?;
            check_writable(&change.name)?;
            let mut attributes = self.registered_instance(cluster, change.instance)?.record.attributes();
            deleted.extend(
                attributes.remove(&change.name).map(|value| AttributeChange { value, ..change.clone() }),
            );
        }
        for AttributeChange { instance, name, .. } in &deleted {
            self.change_instance(*instance, |record| {
                record.put_attributes.remove(name);
                if record.facts.attributes.contains_key(name) {
                    record.hidden_attributes.insert(name.clone());
                }
            });
        }
        Ok(deleted)
    }
}
