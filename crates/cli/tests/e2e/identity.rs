//! A node keeps its identity and its tasks when a store or a data directory is damaged or copied.
