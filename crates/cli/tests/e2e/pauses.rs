//! A server that was paused blames no node.
