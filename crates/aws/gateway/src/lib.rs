//! What every service shares: the route table, signatures, permissions, the audit log and limits on clients.
//!
//! A [`Service`] registers its routes, state and background work. Each request is verified, given a [`Caller`],
//! checked against its [`Route`], and answered once the store has committed what the answer rests on.

pub mod admission;
mod arns;
mod caller;
pub mod entry;
mod error;
pub mod input;
pub mod keys;
mod leader;
pub mod members;
pub mod metrics;
pub mod node;
pub mod output;
pub mod page;
mod permission;
pub mod resource;
pub mod revocation;
pub mod route;
mod service;
mod tables;
mod target;
pub mod trace;

pub use self::arns::{Arns, cluster_name};
pub use self::caller::{Caller, ClientAddress, Principal};
pub use self::entry::bearer;
pub use self::error::ApiError;
pub use self::leader::{Leader, PublicEndpoint, ServerContext, StartError, Term};
pub use self::route::{Route, Streamed};
pub use self::service::{BoxError, Opening, Service, Services, States};
pub use self::tables::{ColdRows, RegisteredTable};

/// The handler of the request type `R` returns this.
pub type Reply<R> = Result<<R as stowline_wire::Operation>::Reply, ApiError>;
