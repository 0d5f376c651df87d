//! The marks that stand where events were removed to make room.
//!
//! Each source of a stream has one row, which grows with every removal and takes the place of the last event that
//! went. When a task's empty stream goes, its rows join the one of its group, whose stream is zero.

use super::events::{Found, Key, Within};
use super::query::Query;
use super::{Event, Kind};
use crate::Error;
use crate::sql::Sql;

/// The mark of a whole group is shown under this stream name.
const GROUP_MARK_STREAM: &str = "stowline/removed";

/// This clause adds a row to the one that is there.
const MERGE: &str = "ON CONFLICT (stream_id, source_id, group_id) DO UPDATE SET
    events = log_losses.events + excluded.events,
    first_at = CASE WHEN excluded.first_at < log_losses.first_at THEN excluded.first_at ELSE log_losses.first_at END,
    last_id = CASE WHEN excluded.last_at < log_losses.last_at THEN log_losses.last_id ELSE excluded.last_id END,
    last_at = CASE WHEN excluded.last_at < log_losses.last_at THEN log_losses.last_at ELSE excluded.last_at END,
    removed_at = CASE WHEN excluded.removed_at < log_losses.removed_at THEN log_losses.removed_at
        ELSE excluded.removed_at END";

#[derive(Debug, Clone, Copy)]
pub(super) struct Loss {
    pub(super) first_at: i64,
    pub(super) last: Key,
    pub(super) events: i64,
}

impl Loss {
    pub(super) fn join(&mut self, other: Self) {
        self.first_at = self.first_at.min(other.first_at);
        self.last = self.last.max(other.last);
        self.events += other.events;
    }
}

pub(super) fn record(
    sql: &mut dyn Sql,
    group: i64,
    (stream, source): (i64, i64),
    Loss { first_at, last, events }: Loss,
    now: i64,
) -> Result<(), Error> {
    Query::new("INSERT INTO log_losses VALUES (?, ?, ?,", &[&stream, &source, &group])
        .and("?, ?, ?, ?, ?)", &[&first_at, &last.at, &last.id, &events, &now])
        .and(MERGE, &[])
        .run(sql)
        .map(drop)
}

/// Hands the marks of a stream that is going to its group.
pub(super) fn pass_to_group(sql: &mut dyn Sql, stream: i64) -> Result<(), Error> {
    let taken = "DELETE FROM log_losses WHERE stream_id = ?
        RETURNING group_id, removed_at, first_at, last_at, last_id, events";
    let rows = Query::new(taken, &[&stream]).rows(sql, |row| {
        let (group, removed_at, first_at) = (row.number(), row.number(), row.number());
        let last = Key { at: row.number(), id: row.number() };
        (group, removed_at, Loss { first_at, last, events: row.number() })
    })?;
    rows.into_iter().try_for_each(|(group, removed_at, loss)| record(sql, group, (0, 0), loss, removed_at))
}

/// Returns the marks of the losses that reach into a span of time, both ends included.
pub(super) fn marks(sql: &mut dyn Sql, within: &Within, from: i64, to: i64) -> Result<Vec<Found>, Error> {
    let select = "SELECT l.last_at, l.last_id, l.events, l.removed_at, s.name
        FROM log_losses l LEFT JOIN log_streams s ON s.id = l.stream_id
        WHERE (s.name IS NOT NULL OR l.stream_id = 0) AND l.last_at >= ? AND l.first_at + 0 <= ?";
    within.narrow(Query::new(select, &[&from, &to]), "l").rows(sql, |row| {
        let (key, events) = (Key { at: row.number(), id: row.number() }, row.number());
        let (ingested_at, name) = (row.number(), row.text());
        let text = format!(
            "[stowline] {events} events were removed up to here: stored logs had reached --max-log-size, or their \
             disk was short of room"
        );
        let stream = if name.is_empty() { GROUP_MARK_STREAM.to_owned() } else { name };
        Found { key, stream, ingested_at, event: Event { at: key.at, kind: Kind::Notice, text } }
    })
}
