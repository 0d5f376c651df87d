//! The control plane: HTTP, SigV4, operations and agent links.
