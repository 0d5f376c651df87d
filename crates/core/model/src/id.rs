//! Identifiers, written as ECS writes them: 32 lower-case hex digits.
//!
//! Task and instance ids carry a rising sequence number, which is their key in memory and in the
//! store, so neither needs an index over random values. The number is masked by the random half,
//! which keeps short prefixes and suffixes distinct.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("an id is 32 lower-case hex digits")]
pub struct InvalidId;

const fn mask(random: u64) -> u64 {
    random.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name {
            sequence: u64,
            random: u64,
        }

        impl $name {
            pub const fn new(sequence: u64, random: u64) -> Self {
                Self { sequence, random }
            }

            pub const fn sequence(self) -> u64 {
                self.sequence
            }
        }

        /// Ids sort in the order they were made.
        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                (self.sequence, self.random).cmp(&(other.sequence, other.random))
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}{:016x}", self.random, self.sequence ^ mask(self.random))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                if text.len() != 32 || !text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')) {
                    return Err(InvalidId);
                }
                let half = |digits| u64::from_str_radix(digits, 16).map_err(|_| InvalidId);
                let random = half(&text[..16])?;
                Ok(Self { sequence: half(&text[16..])? ^ mask(random), random })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

id!(TaskId);
id!(
    /// An instance id names a container instance.
    InstanceId
);

impl InstanceId {
    /// This id stands in for the instance of a task that has none. Sequence numbers begin at 1.
    pub const UNPLACED: Self = Self::new(0, 0);
}

/// The identity tells one store from another, and a restored store from the one it was copied from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreIdentity {
    /// The id is fixed when the store is made.
    pub id: String,
    /// The incarnation changes whenever the store may have gone back in time.
    pub incarnation: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_its_text_form() {
        for (sequence, random) in [(0, 0), (1, 0xdead_beef), (u64::MAX, u64::MAX), (7, 1 << 63)] {
            let id = TaskId::new(sequence, random);
            assert_eq!(id.to_string().len(), 32);
            assert_eq!(id.to_string().parse(), Ok(id));
            assert_eq!(id.sequence(), sequence);
        }
    }

    #[test]
    fn the_text_form_is_fixed_because_it_is_stored() {
        assert_eq!(TaskId::new(5, 1).to_string(), "00000000000000012fe94f82b3c6ef32");
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "abc", &"A".repeat(32), &"é".repeat(16), &format!("+{}", "1".repeat(31))] {
            assert_eq!(text.parse::<InstanceId>(), Err(InvalidId), "{text}");
        }
    }
}
