//! Records that only the API layer understands. They are committed, fenced and backed up with the
//! cluster state, and held in memory, so they must be few and small.

use serde::{Deserialize, Serialize};

use crate::record::Document;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shelf {
    AccessKeys,
    Parameters,
    Secrets,
}

impl Shelf {
    pub const ALL: [Self; 3] = [Self::AccessKeys, Self::Parameters, Self::Secrets];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::AccessKeys => "access_keys",
            Self::Parameters => "parameters",
            Self::Secrets => "secrets",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub shelf: Shelf,
    pub name: String,
    pub body: Document,
}
