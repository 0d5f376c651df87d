//! A stateful service has one writer, and stays with its data.
