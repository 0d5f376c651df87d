//! Deployments that fail, and what going back restores.
