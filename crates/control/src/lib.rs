//! Cluster state and its decisions, free of I/O.
