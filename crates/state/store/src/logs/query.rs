//! Statements put together from parts, and their rows.

use crate::Error;
use crate::sql::{Sql, Value};

pub(super) trait Parameter {
    fn value(&self) -> Value;
}

impl Parameter for i64 {
    fn value(&self) -> Value {
        Value::Integer(*self)
    }
}

impl Parameter for &str {
    fn value(&self) -> Value {
        Value::Text((*self).to_owned())
    }
}

#[derive(Default, Clone)]
pub(super) struct Query {
    text: String,
    parameters: Vec<Value>,
}

impl Query {
    pub(super) fn new(text: &str, parameters: &[&dyn Parameter]) -> Self {
        Self::default().and(text, parameters)
    }

    /// Each `?` of `text` stands for the next of `parameters`.
    pub(super) fn and(mut self, text: &str, parameters: &[&dyn Parameter]) -> Self {
        self.text.push(' ');
        let mut parameters = parameters.iter();
        for part in text.split('?') {
            self.text.push_str(part);
            if let Some(parameter) = parameters.next() {
                self.parameters.push(parameter.value());
                self.text.push_str(&format!("${}", self.parameters.len()));
            }
        }
        self
    }

    /// Adds a parameter that is too large to copy.
    pub(super) fn bytes(mut self, bytes: Vec<u8>) -> Self {
        self.parameters.push(Value::Bytes(bytes));
        self.text.push_str(&format!(" ${}", self.parameters.len()));
        self
    }

    /// Unlike `LIKE`, a range minds case on both databases, and uses the index.
    pub(super) fn starting(self, column: &str, prefix: &str) -> Self {
        let end = format!("{prefix}{}", char::MAX);
        self.and(&format!("AND {column} >= ? AND {column} <= ?"), &[&prefix, &end.as_str()])
    }

    pub(super) fn among(self, column: &str, names: &[String]) -> Self {
        let listed = names.iter().enumerate().fold(self, |query, (index, name)| match index {
            0 => query.and(&format!("AND {column} IN (?"), &[&name.as_str()]),
            _ => query.and(", ?", &[&name.as_str()]),
        });
        if names.is_empty() { listed } else { listed.and(")", &[]) }
    }

    pub(super) fn limit(self, limit: usize) -> Self {
        self.and("LIMIT ?", &[&i64::try_from(limit).unwrap_or(i64::MAX)])
    }

    pub(super) fn run(self, sql: &mut dyn Sql) -> Result<u64, Error> {
        sql.execute(&self.text, &self.parameters)
    }

    pub(super) fn rows<T>(self, sql: &mut dyn Sql, read: impl Fn(&mut Row) -> T) -> Result<Vec<T>, Error> {
        let rows = sql.query(&self.text, &self.parameters)?;
        Ok(rows.into_iter().map(|row| read(&mut Row(row.into_iter()))).collect())
    }

    /// Returns the number in the last row, or zero if there is no row.
    pub(super) fn number(self, sql: &mut dyn Sql) -> Result<i64, Error> {
        Ok(self.rows(sql, Row::number)?.pop().unwrap_or(0))
    }
}

/// Each call takes the next column.
pub(super) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub(super) fn optional(&mut self) -> Option<i64> {
        if let Some(Value::Integer(number)) = self.0.next() { Some(number) } else { None }
    }

    pub(super) fn number(&mut self) -> i64 {
        self.optional().unwrap_or(0)
    }

    pub(super) fn text(&mut self) -> String {
        if let Some(Value::Text(text)) = self.0.next() { text } else { String::new() }
    }

    pub(super) fn bytes(&mut self) -> Vec<u8> {
        if let Some(Value::Bytes(bytes)) = self.0.next() { bytes } else { Vec::new() }
    }
}
