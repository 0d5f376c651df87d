//! The small values that all replies share.

use stowline_model::time::Timestamp;

pub fn time(at: Timestamp) -> stowline_wire::Timestamp {
    stowline_wire::Timestamp(at.0)
}

pub fn int(value: impl TryInto<i32>) -> Option<i32> {
    Some(value.try_into().unwrap_or(i32::MAX))
}
