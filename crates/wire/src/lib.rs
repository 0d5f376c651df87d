//! Request and reply shapes of the APIs that Stowline serves. No rule lives here.
//!
//! Every member is optional, so that absent stays apart from empty and a missing required member
//! can be refused in ECS's own words. Unknown members are ignored.

#[macro_use]
mod macros;
mod timestamp;

#[rustfmt::skip]
#[path = "generated/ecs.rs"]
pub mod ecs;

use serde::Serialize;
use serde::de::DeserializeOwned;
pub use timestamp::Timestamp;

pub const CONTENT_TYPE: &str = "application/x-amz-json-1.1";
pub const ECS_PREFIX: &str = "AmazonEC2ContainerServiceV20141113";
/// The target prefix of the operations that only Stowline has.
pub const EXTENSION_PREFIX: &str = "Stowline_V1";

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
