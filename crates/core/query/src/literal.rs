//! The typed values of the language: decimal numbers, versions and dates.

use std::cmp::Ordering;

use jiff::civil::DateTime;
use stowline_model::time::Timestamp;

use crate::Span;

/// A value as written, without its quotes.
#[derive(Debug, Clone)]
pub(crate) struct Literal {
    pub(crate) text: String,
    pub(crate) span: Span,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit())
}

/// A decimal number. It is compared digit by digit, because a value can be far longer than any machine
/// number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Decimal<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Decimal<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        if !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let zero = whole.is_empty() && fraction.is_empty();
        Some(Self { negative: text.starts_with('-') && !zero, whole, fraction })
    }

    pub(crate) fn compare(self, other: Self) -> Ordering {
        let size = |number: Self| (number.whole.len(), number.whole, number.fraction);
        match (self.negative, other.negative) {
            (false, false) => size(self).cmp(&size(other)),
            (true, true) => size(other).cmp(&size(self)),
            (false, true) => Ordering::Greater,
            (true, false) => Ordering::Less,
        }
    }
}

/// Orders attribute values: numerically when both are decimal numbers, and otherwise bytewise.
pub(crate) fn compare_values(left: &str, right: &str) -> Ordering {
    match (Decimal::parse(left), Decimal::parse(right)) {
        (Some(left), Some(right)) => left.compare(right),
        _ => left.cmp(right),
    }
}

/// A dotted version. Trailing zeros are dropped, so `1.80` equals `1.80.0`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(Vec<u64>);

impl Version {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let component = |digits: &str| digits.parse().ok().filter(|_| is_digits(digits));
        let mut components = text.split('.').map(component).collect::<Option<Vec<u64>>>()?;
        while components.last() == Some(&0) {
            components.pop();
        }
        Some(Self(components))
    }

    /// Parses the version that an agent reports, which may have a leading `v`, or a suffix such as `-rc1`.
    pub(crate) fn of_agent(text: &str) -> Option<Self> {
        Self::parse(text.strip_prefix('v').unwrap_or(text).split(['-', '+']).next()?)
    }

    pub(crate) fn length(&self) -> usize {
        self.0.len()
    }

    /// Returns a version above this one, and below every greater one of at most `length` components.
    pub(crate) fn just_above(&self, length: usize) -> Self {
        let mut components = self.0.clone();
        components.resize(length, 0);
        components.push(1);
        Self(components)
    }
}

/// Parses `YYYY-MM-DD`, then optionally `Thh:mm:ss`, then optionally `Z` or an offset.
pub(crate) fn parse_date(text: &str) -> Option<Timestamp> {
    // jiff reads many more forms than ECS does, so the shape is checked first.
    let shaped = |text: &str, shape: &str| {
        text.len() == shape.len()
            && text
                .bytes()
                .zip(shape.bytes())
                .all(|(b, s)| if s == b'0' { b.is_ascii_digit() } else { b == s })
    };
    let (local, zone) = ["0000-00-00T00:00:00", "0000-00-00"]
        .into_iter()
        .find_map(|shape| text.split_at_checked(shape.len()).filter(|(local, _)| shaped(local, shape)))?;
    let offset_minutes = if matches!(zone, "" | "Z") {
        0
    } else if shaped(zone, "+00:00") || shaped(zone, "-00:00") {
        let (hours, minutes) = (zone[1..3].parse::<i64>().ok()?, zone[4..].parse::<i64>().ok()?);
        if hours > 23 || minutes > 59 {
            return None;
        }
        (hours * 60 + minutes) * if zone.starts_with('-') { -1 } else { 1 }
    } else {
        return None;
    };
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let seconds = local.parse::<DateTime>().ok()?.duration_since(epoch).as_secs();
    Some(Timestamp((seconds - offset_minutes * 60) * 1000))
}
