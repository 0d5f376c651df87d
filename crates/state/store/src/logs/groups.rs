//! Log groups.

use super::query::{Query, Row};
use super::{DAY_MILLISECONDS, new_ids};
use crate::Error;
use crate::sql::Sql;

const SELECT: &str = "SELECT id, name, created_at, retention_days, bytes, details FROM log_groups";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub id: i64,
    pub name: String,
    pub created_at: i64,
    pub retention_days: Option<i64>,
    pub bytes: i64,
    /// What the server keeps of the group, such as its tags. The text is empty if a task's output made the group.
    pub details: String,
}

impl Group {
    /// Returns the time before which events have expired, whether or not they have been removed.
    pub fn horizon(&self, now: i64) -> i64 {
        self.retention_days.map_or(0, |days| now - days * DAY_MILLISECONDS)
    }
}

fn group(row: &mut Row) -> Group {
    Group {
        id: row.number(),
        name: row.text(),
        created_at: row.number(),
        retention_days: row.optional(),
        bytes: row.number(),
        details: row.text(),
    }
}

pub fn find(sql: &mut dyn Sql, name: &str) -> Result<Option<Group>, Error> {
    Ok(Query::new(SELECT, &[]).and("WHERE name = ?", &[&name]).rows(sql, group)?.pop())
}

/// Finds the group of a stream, unless either has been deleted.
pub fn of_stream(sql: &mut dyn Sql, stream: i64) -> Result<Option<Group>, Error> {
    let owner = "WHERE name IS NOT NULL AND id = (SELECT group_id FROM log_streams WHERE id = ? AND name IS NOT NULL)";
    Ok(Query::new(SELECT, &[]).and(owner, &[&stream]).rows(sql, group)?.pop())
}

/// Lists groups in order of name. An empty `names` admits any group.
pub fn list(
    sql: &mut dyn Sql,
    prefix: &str,
    names: &[String],
    after: &str,
    limit: usize,
) -> Result<Vec<Group>, Error> {
    let query = Query::new(SELECT, &[]).and("WHERE name > ?", &[&after]).starting("name", prefix);
    query.among("name", names).and("ORDER BY name", &[]).limit(limit).rows(sql, group)
}

pub(super) fn largest(sql: &mut dyn Sql, limit: usize) -> Result<Vec<Group>, Error> {
    Query::new(SELECT, &[]).and("ORDER BY bytes DESC", &[]).limit(limit).rows(sql, group)
}

pub fn count(sql: &mut dyn Sql) -> Result<i64, Error> {
    Query::new("SELECT count(name) FROM log_groups", &[]).number(sql)
}

/// Creates a group, whose name must be free, and returns its id.
pub fn create(sql: &mut dyn Sql, name: &str, details: &str, now: i64) -> Result<i64, Error> {
    let id = new_ids(sql, 1)?;
    Query::new("INSERT INTO log_groups VALUES (?, ?, ?, NULL, 0, ?)", &[&id, &name, &now, &details])
        .run(sql)?;
    Ok(id)
}

pub fn set_details(sql: &mut dyn Sql, id: i64, details: &str) -> Result<(), Error> {
    Query::new("UPDATE log_groups SET details = ? WHERE id = ?", &[&details, &id]).run(sql).map(drop)
}

pub fn set_retention(sql: &mut dyn Sql, id: i64, days: Option<i64>) -> Result<(), Error> {
    match days {
        Some(days) => Query::new("UPDATE log_groups SET retention_days = ? WHERE id = ?", &[&days, &id]),
        None => Query::new("UPDATE log_groups SET retention_days = NULL WHERE id = ?", &[&id]),
    }
    .run(sql)
    .map(drop)
}

pub fn delete(sql: &mut dyn Sql, id: i64) -> Result<(), Error> {
    Query::new("UPDATE log_groups SET name = NULL WHERE id = ?", &[&id]).run(sql).map(drop)
}
