//! A broken node is noticed, shown and avoided.
