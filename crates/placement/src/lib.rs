//! Exact task placement that explains itself.
