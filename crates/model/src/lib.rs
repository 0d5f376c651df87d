//! The words that every other crate shares. Nothing here does I/O.
//!
//! Types reachable from [`link`] travel between releases, and types reachable from [`record`] are
//! stored. In both, a field may be added (with `#[serde(default)]`) but never renamed or reused.

pub mod attribute;
pub mod id;
pub mod link;
pub mod node;
pub mod observation;
pub mod platform;
pub mod record;
pub mod resources;
pub mod rules;
pub mod service;
pub mod spec;
pub mod time;

/// Lets serde leave out values that `#[serde(default)]` brings back.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
