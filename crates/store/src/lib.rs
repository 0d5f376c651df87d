//! Durable cluster state.
