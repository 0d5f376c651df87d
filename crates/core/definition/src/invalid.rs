//! A broken rule, and the list that validation gathers them in.

use std::fmt::Display;
use std::ops::RangeInclusive;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    /// The member at fault, such as `containerDefinitions[1].dependsOn[0].containerName`. It may be
    /// absent from the request, and is empty when the request as a whole is at fault.
    pub path: String,
    /// The message begins with ECS's own words where they are known, because clients match on them.
    pub message: String,
}

impl Invalid {
    pub(crate) fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }
}

/// Reports on the members of one object, so that each message names its owner.
pub(crate) struct Report<'a> {
    found: &'a mut Vec<Invalid>,
    /// The object's path. It ends with a full stop, unless it is empty.
    prefix: String,
    /// The object's name in messages, such as `container 'web'`.
    pub(crate) owner: String,
}

impl<'a> Report<'a> {
    pub(crate) fn task(found: &'a mut Vec<Invalid>) -> Self {
        Self { found, prefix: String::new(), owner: "the task".to_owned() }
    }

    /// Returns the report for an entry of a list. An entry without a name is named by its path.
    pub(crate) fn entry(&mut self, list: &str, index: usize, kind: &str, name: &str) -> Report<'_> {
        let path = format!("{}{list}[{index}]", self.prefix);
        let owner = if name.is_empty() { path.clone() } else { format!("{kind} '{name}'") };
        Report { found: self.found, prefix: format!("{path}."), owner }
    }

    pub(crate) fn container(&mut self, index: usize, name: &str) -> Report<'_> {
        self.entry("containerDefinitions", index, "container", name)
    }

    pub(crate) fn add(&mut self, member: impl Display, message: impl Into<String>) {
        self.found.push(Invalid::new(format!("{}{member}", self.prefix), message));
    }

    /// Adds one of ECS's messages that do not say which container or volume is at fault, and appends that.
    pub(crate) fn add_with_owner(&mut self, member: impl Display, message: impl Display) {
        let place =
            if self.prefix.is_empty() { String::new() } else { format!(" ({member} of {})", self.owner) };
        self.add(member, format!("{message}{place}"));
    }

    pub(crate) fn refuse(&mut self, member: impl Display, rule: impl Display) {
        self.add(&member, format!("Invalid setting for {}. '{member}' {rule}.", self.owner));
    }

    pub(crate) fn require<T>(&mut self, member: impl Display, value: Option<T>) -> Option<T> {
        if value.is_none() {
            self.refuse(member, "should not be null or empty");
        }
        value
    }

    pub(crate) fn within(&mut self, member: impl Display, value: Option<i32>, range: RangeInclusive<i32>) {
        match value {
            Some(value) if !range.contains(&value) && *range.end() == i32::MAX => {
                self.refuse(member, format!("must be at least {}, but is {value}", range.start()));
            }
            Some(value) if !range.contains(&value) => {
                let (least, most) = range.into_inner();
                self.refuse(member, format!("must be between {least} and {most}, but is {value}"));
            }
            _ => {}
        }
    }

    /// Refuses a value that holds a NUL, which no operating system can pass to a process.
    pub(crate) fn without_nul(&mut self, member: impl Display, value: &str) {
        if value.contains('\0') {
            self.refuse(member, "must not contain a NUL character");
        }
    }
}
