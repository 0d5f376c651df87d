use std::fmt;

use stowline_model::attribute::{InvalidAttribute, MAX_CUSTOM};
use stowline_model::id::InstanceId;
use stowline_model::stateful::STATEFUL_TAG;

use crate::tags::MAX_TAGS;

/// `Error` says why a request was refused. Where clients match on ECS's wording, the text is ECS's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Cluster not found.")]
    ClusterNotFound,
    #[error("Cluster name {0:?} must be 1 to 255 letters, digits, hyphens and underscores.")]
    ClusterName(String),
    #[error("The Cluster cannot be deleted while Tasks are active.")]
    ClusterHasTasks,
    #[error("The Cluster cannot be deleted while Container Instances are active or draining.")]
    ClusterHasInstances,
    #[error("The Cluster cannot be deleted while Services are active.")]
    ClusterHasServices,
    #[error(
        "The Cluster cannot be deleted while node group {0} has machines. Scale it to zero, or delete it."
    )]
    ClusterHasMachines(String),
    #[error("Node group {0:?} was not found.")]
    GroupNotFound(String),
    #[error("Node group {0} is being deleted, and still has machines.")]
    GroupBeingDeleted(String),
    #[error("The specified capacity provider does not exist: {0:?}.")]
    ProviderNotFound(String),
    #[error("The specified capacity provider {0} already exists. To change it, use UpdateCapacityProvider.")]
    ProviderExists(String),
    /// A node group, capacity provider or strategy breaks a rule.
    #[error("{0}")]
    Capacity(String),
    /// Something still needs a node group or capacity provider.
    #[error("{0}")]
    InUse(String),
    #[error("Service not found.")]
    ServiceNotFound,
    #[error("Service was not ACTIVE.")]
    ServiceNotActive,
    #[error("Service name {0:?} must be 1 to 255 letters, digits, hyphens and underscores.")]
    ServiceName(String),
    #[error("Creation of service was not idempotent.")]
    ServiceExists,
    #[error("Unable to Start a service that is still Draining.")]
    ServiceDraining,
    #[error("The service cannot be stopped while it is scaled above 0.")]
    ServiceScaled,
    #[error("The tag {STATEFUL_TAG} must be true or false, not {0:?}.")]
    StatefulTag(String),
    #[error("The service is not stateful, so nothing keeps it on a node.")]
    NotStateful,
    #[error("The service deployment is not in progress.")]
    ServiceDeploymentEnded,
    #[error("The service has no completed deployment to roll back to.")]
    NothingToRollBackTo,
    #[error("The task does not belong to a service, or is stopping.")]
    TaskNotProtectable,
    #[error("TaskDefinition not found.")]
    DefinitionNotFound,
    #[error("TaskDefinition is inactive")]
    DefinitionInactive,
    #[error("The specified task definition is still in ACTIVE status. Deregister it, then delete it.")]
    DefinitionActive,
    #[error("The task definition could not be deregistered because it is in the process of being deleted.")]
    DefinitionBeingDeleted,
    #[error("Container instance {0} was not found in the cluster.")]
    InstanceNotFound(InstanceId),
    #[error("Container instance {0} is inactive.")]
    InstanceInactive(InstanceId),
    #[error("Found running tasks on the instance.")]
    InstanceHasTasks,
    #[error("No Container Instances were found in your cluster.")]
    NoInstances,
    #[error("The referenced task was not found.")]
    TaskNotFound,
    #[error("Invalid attribute: {0}.")]
    Attribute(#[from] InvalidAttribute),
    #[error("Attribute {0} states a fact about the node, so only its agent can set or remove it.")]
    AttributeReadOnly(String),
    #[error("Container instance {0} would have more than {MAX_CUSTOM} custom attributes.")]
    TooManyAttributes(InstanceId),
    #[error("A resource can have at most {MAX_TAGS} tags.")]
    TooManyTags,
    #[error("This server is limited to {limit} {of}.")]
    Limit { of: Limited, limit: usize },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limited {
    Clusters,
    ClusterProviders,
    FeedTokens,
    Groups,
    Instances,
    Providers,
    Services,
    Tasks,
}

impl fmt::Display for Limited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Clusters => "clusters",
            Self::FeedTokens => "feed tokens in a cluster",
            Self::ClusterProviders => "capacity providers in a cluster",
            Self::Groups => "node groups",
            Self::Providers => "capacity providers",
            Self::Services => "services",
            Self::Instances => "container instances (--max-instances)",
            Self::Tasks => "tasks that have not stopped (--max-tasks)",
        })
    }
}

/// Refuses to let `wanted` things exist where `limit` are allowed.
pub(crate) fn within(of: Limited, wanted: usize, limit: usize) -> Result<(), Error> {
    if wanted > limit { Err(Error::Limit { of, limit }) } else { Ok(()) }
}
