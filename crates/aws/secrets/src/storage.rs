//! What the tables of parameters and of secrets have in common.

use stowline_control::TableFull;
use stowline_engine::vault::{Unsealable, Vault};
use stowline_gateway::ApiError;
use stowline_model::table::{Limit, Row};

pub(crate) const MAX_VERSIONS: usize = 100;
pub(crate) const LIMIT: Limit = Limit { rows: 10_000, bytes: 64 << 20 };

/// Describes a full table under the name that its service has for that exception.
pub(crate) fn limit_error<R: Row>(exception: &str, full: TableFull) -> ApiError {
    let limit = match full {
        TableFull::Rows(rows) => format!("{rows} {}", R::TABLE),
        TableFull::Bytes(bytes) => {
            format!("{} MiB of {}, with their earlier versions", bytes >> 20, R::TABLE)
        }
    };
    ApiError::new(exception, format!("The server holds at most {limit}. Delete some first."))
}

/// Binds a sealed value to one version of one row. Stored values depend on this text, so it never changes.
pub(crate) fn associated_data<R: Row>(row: &R, version: impl std::fmt::Display) -> String {
    format!("{}/version/{}:{version}", R::TABLE, row.key())
}

pub(crate) fn unseal(vault: &Vault, associated_data: &str, sealed: &str) -> Result<String, ApiError> {
    Ok(String::from_utf8(vault.unseal(associated_data, sealed)?).map_err(|_| Unsealable)?)
}
