//! Writes ARNs, and reads the names, ids and ARNs that requests use.
//!
//! Any region and account is accepted in input, so that ARNs saved from AWS keep working.

use std::fmt::{Arguments, Display};

use stowline_control::Resource;
use stowline_gateway::{ApiError, Arns, cluster_name};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::service::Service;
use stowline_wire::Arn;

pub const SERVICE_DEPLOYMENT: &str = "service-deployment";
pub const SERVICE_REVISION: &str = "service-revision";

/// Adds the ARNs of ECS's resources to [`Arns`].
pub trait EcsArns {
    fn ecs(&self, resource: Arguments<'_>) -> String;

    fn provider(&self, name: &str) -> String {
        self.ecs(format_args!("capacity-provider/{name}"))
    }

    fn definition(&self, family: &str, revision: u32) -> String {
        self.ecs(format_args!("task-definition/{family}:{revision}"))
    }

    fn instance(&self, cluster: &str, id: impl Display) -> String {
        self.ecs(format_args!("container-instance/{cluster}/{id}"))
    }

    fn task(&self, cluster: &str, id: impl Display) -> String {
        self.ecs(format_args!("task/{cluster}/{id}"))
    }

    fn container(&self, cluster: &str, task: TaskId, uuid: &str) -> String {
        self.ecs(format_args!("container/{cluster}/{task}/{uuid}"))
    }

    fn service(&self, cluster: &str, name: &str) -> String {
        self.ecs(format_args!("service/{cluster}/{name}"))
    }

    /// `kind` is [`SERVICE_DEPLOYMENT`] or [`SERVICE_REVISION`].
    fn under_service(&self, kind: &str, service: &Service, id: impl Display) -> String {
        self.ecs(format_args!("{kind}/{}/{}/{id}", service.cluster, service.name))
    }
}

impl EcsArns for Arns {
    fn ecs(&self, resource: Arguments<'_>) -> String {
        self.of("ecs", resource)
    }
}

/// Gives the kind of resource that an ECS ARN names, and what follows it.
fn split(arn: &str) -> Option<(&str, &str)> {
    Arn::of("ecs", arn)?.resource.split_once('/')
}

/// Returns a reference without its ARN prefix. An ARN of another kind stays whole, and so matches nothing.
fn short<'a>(reference: &'a str, kind: &str) -> &'a str {
    split(reference).filter(|(found, _)| *found == kind).map_or(reference, |(_, rest)| rest)
}

/// Long ARNs have the cluster before the id, and legacy ones do not.
fn id<T: std::str::FromStr>(reference: &str, kind: &str) -> Option<T> {
    short(reference, kind)
        .rsplit('/')
        .next()
        .filter(|_| split(reference).is_none_or(|(k, _)| k == kind))?
        .parse()
        .ok()
}

pub fn provider_name(reference: &str) -> &str {
    short(reference, "capacity-provider")
}

pub fn service_name(reference: &str) -> &str {
    short(reference, "service").rsplit('/').next().unwrap_or_default()
}

/// Returns the cluster in a service's long ARN.
pub fn service_cluster(reference: &str) -> Option<&str> {
    Some(split(reference).filter(|(kind, _)| *kind == "service")?.1.split_once('/')?.0)
}

/// Returns the cluster, service and id in an ARN that [`EcsArns::under_service`] wrote.
pub fn under_service<'a>(arn: &'a str, kind: &str) -> Result<[&'a str; 3], ApiError> {
    let parts =
        split(arn).filter(|(found, _)| *found == kind).map(|(_, rest)| rest.split('/').collect::<Vec<_>>());
    let parts = parts.and_then(|parts| parts.try_into().ok());
    parts.ok_or_else(|| ApiError::invalid(format!("{arn:?} is not the ARN of a {}.", kind.replace('-', " "))))
}

pub fn task_id(reference: &str) -> Option<TaskId> {
    id(reference, "task")
}

pub fn instance_id(reference: &str) -> Option<InstanceId> {
    id(reference, "container-instance")
}

pub fn known_instance_id(reference: &str) -> Result<InstanceId, ApiError> {
    instance_id(reference).ok_or_else(|| {
        ApiError::invalid(format!("{reference:?} is not the id or ARN of a container instance."))
    })
}

/// Returns a family, and a revision if one is named.
pub fn definition(reference: &str) -> Result<(&str, Option<u32>), ApiError> {
    match short(reference, "task-definition").split_once(':') {
        None => Ok((short(reference, "task-definition"), None)),
        Some((family, revision)) => match revision.parse() {
            Ok(revision) => Ok((family, Some(revision))),
            Err(_) => Err(ApiError::client(format!("Invalid revision number. Number: {revision}"))),
        },
    }
}

pub fn resource(arn: &str) -> Result<Resource, ApiError> {
    let found = match split(arn) {
        Some(("capacity-provider", name)) => Some(Resource::CapacityProvider(name.to_owned())),
        Some(("cluster", name)) => Some(Resource::Cluster(name.to_owned())),
        Some(("service", _)) => Some(Resource::Service(
            cluster_name(service_cluster(arn)).to_owned(),
            service_name(arn).to_owned(),
        )),
        Some(("task", _)) => task_id(arn).map(Resource::Task),
        Some(("container-instance", _)) => instance_id(arn).map(Resource::Instance),
        Some(("task-definition", _)) => {
            let (family, revision) = definition(arn)?;
            revision.map(|revision| Resource::Definition(family.to_owned(), revision))
        }
        _ => None,
    };
    found.ok_or_else(|| {
        ApiError::invalid(format!(
            "{arn:?} is not the ARN of a cluster, capacity provider, task definition, service, container \
             instance or task."
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_named_by_its_id_or_by_either_form_of_arn_from_any_account() {
        let id = TaskId::new(3, 99);
        for prefix in ["", "arn:aws:ecs:eu-west-1:123456789012:task/", "arn:aws-cn:ecs:r:1:task/web/"] {
            assert_eq!(task_id(&format!("{prefix}{id}")), Some(id), "{prefix}");
        }
        assert_eq!(task_id(&format!("arn:aws:ecs:r:1:container-instance/web/{id}")), None);
        assert_eq!(task_id("web"), None);
    }

    #[test]
    fn a_definition_is_named_with_or_without_its_revision() {
        assert_eq!(definition("web"), Ok(("web", None)));
        assert_eq!(definition("web:12"), Ok(("web", Some(12))));
        assert_eq!(definition("arn:aws:ecs:r:1:task-definition/web"), Ok(("web", None)));
        assert_eq!(definition("arn:aws:ecs:r:1:task-definition/web:12"), Ok(("web", Some(12))));
        assert!(definition("web:latest").unwrap_err().body.message.contains("latest"));
    }
}
