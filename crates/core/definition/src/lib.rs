//! Task definitions: what registers, with which defaults, and what it means for a task.
//!
//! Nothing here does I/O. A definition is validated once, by [`normalise`]. [`plan`] takes a stored one as it
//! is, because the rules may have tightened since it was registered.

mod capabilities;
mod compatibility;
mod constraints;
pub mod document;
pub mod feed_labels;
mod fields;
pub mod file;
mod firelens;
mod invalid;
mod members;
mod normalise;
mod overrides;
mod plan;
pub mod secret;
mod size;
mod spec;
mod tags;
mod validate;

pub use constraints::unsatisfiable;
pub use fields::{FIELDS, Field, Outcome, without_effect};
pub use invalid::Invalid;
pub use normalise::{Normalised, normalise};
pub use plan::{Plan, plan};
pub use tags::validate_tags;
