//! The mapping, as data.
