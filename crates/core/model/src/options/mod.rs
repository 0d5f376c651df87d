//! The members of ECS's requests that are stored, in Stowline's own types.
//!
//! The stored form must stay as it is when AWS's model changes, so no generated type is stored. A type that
//! `optional_members!` declares has the name and the members of an ECS structure. Each member is optional, since an
//! absent member must be described as absent, and an enumeration's value is kept as ECS spells it.

/// Declares structures whose members are all optional.
macro_rules! optional_members {
    ($($(#[$doc:meta])* $name:ident { $($member:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $(
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $member: Option<$type>,
            )*
        }
    )*};
}

mod cluster;
mod launch;
mod revision;
mod service;

pub use self::cluster::*;
pub use self::launch::*;
pub use self::revision::*;
pub use self::service::*;
