//! Request and reply shapes of the APIs that Stowline serves, and which members it honours.
//!
//! Every member is optional, so that absent stays apart from empty and a missing required member
//! can be refused in ECS's own words. Deserializing skips unknown members, and [`support`] finds them.

#[macro_use]
mod macros;
mod arn;
pub mod limits;
mod shape;
pub mod stowline;
pub mod support;
mod timestamp;

#[rustfmt::skip]
#[path = "generated/ecs.rs"]
pub mod ecs;
#[rustfmt::skip]
#[path = "generated/logs.rs"]
pub mod logs;
#[rustfmt::skip]
#[path = "generated/secretsmanager.rs"]
pub mod secretsmanager;
#[rustfmt::skip]
#[path = "generated/ssm.rs"]
pub mod ssm;

pub use arn::Arn;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use shape::Shape;
pub use timestamp::Timestamp;

pub const CONTENT_TYPE: &str = "application/x-amz-json-1.1";
pub const ECS_PREFIX: &str = "AmazonEC2ContainerServiceV20141113";
pub const LOGS_PREFIX: &str = "Logs_20140328";
pub const SECRETS_MANAGER_PREFIX: &str = "secretsmanager";
pub const SSM_PREFIX: &str = "AmazonSSM";
/// The target prefix of the operations that only Stowline has.
pub const EXTENSION_PREFIX: &str = "Stowline_V1";

/// The service that a request with this target prefix is signed for, and all that service's operations.
pub fn service(prefix: &str) -> (&'static str, &'static [&'static str]) {
    match prefix {
        ECS_PREFIX => ("ecs", ecs::OPERATIONS),
        LOGS_PREFIX => ("logs", logs::OPERATIONS),
        SECRETS_MANAGER_PREFIX => ("secretsmanager", secretsmanager::OPERATIONS),
        SSM_PREFIX => ("ssm", ssm::OPERATIONS),
        _ => ("ecs", &[]),
    }
}

/// The reply of an operation that has nothing to say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Empty {}

/// A request, which knows its operation and the shape of its reply.
pub trait Operation: Serialize + DeserializeOwned {
    /// `X-Amz-Target` is the prefix, a full stop and the name.
    const PREFIX: &'static str;
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned;
}

/// The body of every reply that is not a success.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct ErrorBody {
    #[serde(rename = "__type")]
    pub kind: String,
    pub message: String,
    #[serde(rename = "resourceIds", default, skip_serializing_if = "Option::is_none")]
    pub resource_ids: Option<Vec<String>>,
}
