//! Tags on every kind of resource.

use stowline_model::capacity::CapacityProvider;
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::StateKey;
use stowline_model::record::{RecordKey, Tag};
use stowline_model::service::Service;

use crate::{Control, Error};

pub(crate) const MAX_TAGS: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    CapacityProvider(String),
    Cluster(String),
    Definition(String, u32),
    Instance(InstanceId),
    /// A service is named by its cluster and its name.
    Service(String, String),
    Task(TaskId),
}

/// A new value replaces an old one in place. Tags that ECS manages do not count towards the limit.
pub(crate) fn merged(existing: &[Tag], new: Vec<Tag>) -> Result<Vec<Tag>, Error> {
    let mut tags = existing.to_vec();
    for tag in new {
        match tags.iter_mut().find(|old| old.key == tag.key) {
            Some(old) => *old = tag,
            None => tags.push(tag),
        }
    }
    if tags.iter().filter(|tag| !tag.key.starts_with("aws:")).count() > MAX_TAGS {
        return Err(Error::TooManyTags);
    }
    Ok(tags)
}

impl Control {
    pub fn tags(&self, resource: &Resource) -> Result<&[Tag], Error> {
        Ok(match resource {
            Resource::CapacityProvider(name) => &self.provider(name)?.tags,
            Resource::Cluster(name) => &self.cluster(name)?.record.tags,
            Resource::Definition(family, number) => &self.revision(family, Some(*number))?.tags,
            Resource::Instance(id) => {
                let cluster = &self.any_instance(*id).ok_or(Error::InstanceNotFound(*id))?.record.cluster;
                &self.registered_instance(cluster, *id)?.record.tags
            }
            Resource::Service(cluster, name) => &self.active_service(cluster, name)?.tags,
            Resource::Task(id) => self.task(*id).ok_or(Error::TaskNotFound)?.tags(),
        })
    }

    pub fn tag(&mut self, resource: &Resource, new: Vec<Tag>) -> Result<(), Error> {
        let tags = merged(self.tags(resource)?, new)?;
        self.replace_tags(resource, tags)
    }

    pub fn untag(&mut self, resource: &Resource, keys: &[String]) -> Result<(), Error> {
        let tags = self.tags(resource)?.iter().filter(|tag| !keys.contains(&tag.key)).cloned().collect();
        self.replace_tags(resource, tags)
    }

    fn replace_tags(&mut self, resource: &Resource, tags: Vec<Tag>) -> Result<(), Error> {
        match resource {
            Resource::CapacityProvider(name) => {
                self.update_provider(CapacityProvider { tags, ..self.provider(name)?.clone() })?;
            }
            Resource::Cluster(name) => {
                self.cluster_mut(name)?.record.tags = tags;
                self.touch(RecordKey::Cluster(name.clone()));
            }
            Resource::Definition(family, number) => {
                self.revision_mut(family, *number)?.record.tags = tags;
                self.touch(RecordKey::Revision(family.clone(), *number));
            }
            Resource::Instance(id) => self.change_instance(*id, |record| record.tags = tags),
            Resource::Service(cluster, name) => {
                let service = self.active_service(cluster, name)?.clone();
                crate::services::check_tags(&tags)?;
                self.mark_dirty(service.key);
                self.save_service(Service { tags, ..service });
            }
            Resource::Task(id) => {
                let instance = self.task(*id).ok_or(Error::TaskNotFound)?.task.instance;
                self.change_task(*id, |task| task.tags = Some(tags));
                self.state_changed(instance, StateKey::TaskTags(*id));
            }
        }
        Ok(())
    }
}
