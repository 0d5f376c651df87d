//! Task ids that can be found by their first digits, with no index.
//!
//! The first N digits of an id, up to eight, stand for the last N hex digits of its sequence number. So
//! eight digits tell 2^32 tasks apart, and fewer leave every 16^Nth key to be tried.

use crate::id::{StoreIdentity, TaskId};

/// Any odd number would do. The low bits of a product depend only on the low bits of its factors.
const FACTOR: u32 = 0x9e37_79b9;
const INVERSE: u32 = 0x144c_bc89;
const _: () = assert!(FACTOR.wrapping_mul(INVERSE) == 1);
const DIGITS: usize = 8;

/// Each store's ids begin differently, so that the first tasks of two stores do not look alike.
#[derive(Debug, Clone, Copy)]
pub struct ShortIds {
    offset: u32,
}

/// `Candidates` is the sequence numbers that leave `remainder` when divided by `step`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Candidates {
    pub remainder: u64,
    pub step: u64,
}

impl ShortIds {
    pub fn of(store: &StoreIdentity) -> Self {
        Self { offset: store.id.bytes().fold(0, |sum, byte| (sum ^ u32::from(byte)).wrapping_mul(FACTOR)) }
    }

    fn start(self, sequence: u64) -> u32 {
        (sequence as u32).wrapping_mul(FACTOR).wrapping_add(self.offset).reverse_bits()
    }

    pub fn task(self, sequence: u64, random: u64) -> TaskId {
        TaskId::new(sequence, (u64::from(self.start(sequence)) << 32) | (random >> 32))
    }

    /// Returns `None` if no id could begin with the prefix.
    pub fn candidates(self, prefix: &str) -> Option<Candidates> {
        if !prefix.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return None;
        }
        let known = prefix.len().min(DIGITS);
        let start = u32::from_str_radix(&prefix[..known], 16).ok()? << (4 * (DIGITS - known));
        let sequence = start.reverse_bits().wrapping_sub(self.offset).wrapping_mul(INVERSE);
        let step = 1 << (4 * known);
        Some(Candidates { remainder: u64::from(sequence) % step, step })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn of(id: &str) -> ShortIds {
        ShortIds::of(&StoreIdentity { id: id.to_owned(), incarnation: String::new() })
    }

    #[test]
    fn any_start_of_an_id_leads_back_to_its_sequence_number() {
        for sequence in [1, 2, 4097, 500_000, u64::from(u32::MAX) + 9] {
            let text = of("a").task(sequence, 77 << 40).to_string();
            for length in 1..=32 {
                let Candidates { remainder, step } = of("a").candidates(&text[..length]).unwrap();
                assert_eq!(sequence % step, remainder, "{}", &text[..length]);
            }
        }
        for other in ["", "web", "+1", "é", "AB"] {
            assert_eq!(of("a").candidates(other), None, "{other}");
        }
    }

    #[test]
    fn eight_digits_tell_half_a_million_tasks_apart() {
        let ids = of("a");
        assert_eq!(BTreeSet::from_iter((1..=500_000).map(|sequence| ids.start(sequence))).len(), 500_000);
    }

    #[test]
    fn the_first_digits_are_fixed_because_stored_ids_are_found_by_them() {
        assert_eq!(&of("a").task(1, 0).to_string()[..8], "4b193c89");
        assert_ne!(of("b").start(1), of("a").start(1));
    }
}
