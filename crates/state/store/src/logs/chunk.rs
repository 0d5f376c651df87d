//! Many events in one row. Each is its kind, its time after the chunk's first, its length and its text.

/// No chunk's events lie further apart, so a search by time need not look further back.
pub(super) const SPAN_MILLISECONDS: i64 = 10_000;
const FULL_BYTES: usize = 64 << 10;
const HEAD_BYTES: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Stdout = 0,
    Stderr = 1,
    /// Stowline wrote this event to say that lines are missing.
    Notice = 2,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event<Text = String> {
    pub at: i64,
    pub kind: Kind,
    pub text: Text,
}

/// Packs as many as fit of `events`, which are in order of time, and says how many that was.
pub(super) fn pack(events: &[Event<impl AsRef<str>>]) -> (Vec<u8>, usize) {
    let mut body = Vec::new();
    for (index, event) in events.iter().enumerate() {
        let offset = event.at.saturating_sub(events[0].at);
        if body.len() >= FULL_BYTES || offset > SPAN_MILLISECONDS {
            return (body, index);
        }
        body.push(event.kind as u8);
        body.extend((offset as u16).to_le_bytes());
        let text = event.text.as_ref();
        body.extend((text.len() as u32).to_le_bytes());
        body.extend_from_slice(text.as_bytes());
    }
    (body, events.len())
}

pub(super) fn unpack(mut body: &[u8], first_at: i64) -> impl Iterator<Item = (i64, Kind, &str)> {
    std::iter::from_fn(move || {
        let (&[kind, early, late, a, b, c, d], rest) = body.split_first_chunk::<HEAD_BYTES>()?;
        let text;
        (text, body) = rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
        let kind = *[Kind::Stdout, Kind::Stderr, Kind::Notice].get(usize::from(kind))?;
        Some((first_at + i64::from(u16::from_le_bytes([early, late])), kind, str::from_utf8(text).ok()?))
    })
}
