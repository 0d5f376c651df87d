//! The members of ECS's replies, as people read them.

use std::time::SystemTime;

use stowline_model::words::{SHORT_ID_LENGTH, last_part, short_id};
pub(crate) use stowline_model::words::{command, count as number, counted as count, text};
use stowline_wire::{Timestamp, ecs};

use crate::terminal;

const WHOLE_ID: usize = 32;

/// Returns what an ARN ends with: an id, a name, or `FAMILY:REVISION`.
pub(crate) fn name(arn: &Option<String>) -> &str {
    last_part(text(arn))
}

/// Returns the start of the id that an ARN ends with.
pub(crate) fn short(arn: &Option<String>) -> String {
    short_id(text(arn)).to_owned()
}

pub(crate) fn joined(parts: impl IntoIterator<Item = String>, joint: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(joint)
}

pub(crate) fn pair(name: &Option<String>, value: &Option<String>) -> String {
    value.as_ref().map_or_else(|| text(name).to_owned(), |value| format!("{}={value}", text(name)))
}

pub(crate) fn tags(tags: &Option<Vec<ecs::Tag>>) -> String {
    joined(tags.iter().flatten().map(|tag| pair(&tag.key, &tag.value)), ", ")
}

/// Says how long ago a time was, in one unit.
pub(crate) fn age(at: Option<Timestamp>) -> String {
    let Some(Timestamp(at)) = at else { return String::new() };
    let now = stowline_model::time::Timestamp::from(SystemTime::now()).0;
    match now.saturating_sub(at).max(0) / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub(crate) fn moment(at: Option<Timestamp>) -> String {
    at.map(|time| format!("{} ({} ago)", terminal::time(time.0), age(at))).unwrap_or_default()
}

/// Formats CPU units as processors, such as `0.5/4`.
pub(crate) fn cpu(reserved: u64, offered: u64) -> String {
    format!("{}/{}", in_1024s(reserved), in_1024s(offered))
}

pub(crate) fn memory(reserved_mib: u64, offered_mib: u64) -> String {
    format!("{}/{} GiB", in_1024s(reserved_mib), in_1024s(offered_mib))
}

fn in_1024s(amount: u64) -> String {
    let (rounded, tenths) = ((amount + 512) / 1024, ((amount * 10 + 512) / 1024).max(amount.min(1)));
    if tenths % 10 == 0 || rounded >= 100 {
        rounded.to_string()
    } else {
        format!("{}.{}", tenths / 10, tenths % 10)
    }
}

/// Formats an event without the name of its service, with short ids, and without ECS's "1 tasks".
pub(crate) fn event(event: &ecs::ServiceEvent) -> String {
    let message = text(&event.message);
    let own = message.strip_prefix("(service ").and_then(|rest| rest.split_once(") "));
    let words = own.map_or(message, |(_, rest)| rest).split_inclusive(|c: char| !c.is_ascii_hexdigit());
    let shorten = |word: &str| {
        let (digits, end) = word.split_at(word.bytes().take_while(u8::is_ascii_hexdigit).count());
        format!("{}{end}", if digits.len() == WHOLE_ID { &digits[..SHORT_ID_LENGTH] } else { digits })
    };
    let shortened: String = words.map(shorten).collect();
    ["", "running ", "pending "]
        .iter()
        .fold(shortened, |text, kind| text.replace(&format!(" 1 {kind}tasks"), &format!(" 1 {kind}task")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_reservation_does_not_read_as_none() {
        assert_eq!([cpu(0, 2048), cpu(4, 1536), cpu(1020, 409_700)], ["0/2", "0.1/1.5", "1/400"]);
    }

    #[test]
    fn an_event_keeps_all_but_its_service_and_the_ends_of_ids() {
        let id = "3a7c24b9dd5635242446f97e82b4e699";
        let message = Some(format!("(service web) has started 1 tasks: (task {id}). é {id}00"));
        let shown = event(&ecs::ServiceEvent { message, ..Default::default() });
        assert_eq!(shown, format!("has started 1 task: (task 3a7c24b9). é {id}00"));
    }
}
