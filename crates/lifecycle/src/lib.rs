//! One task on one node: ordering, health, restart and stop, free of I/O.
