//! Who is calling, what they may do, and the record of what they did.

mod audit;
mod keys;
mod node;
mod permission;
pub(crate) mod revocation;
pub mod shapes;

pub(crate) use self::audit::{Call, caller, is_recorded, recording};
pub(crate) use self::keys::{FirstKey, Principal, find, reseal};
pub(crate) use self::node::Node;
pub(crate) use self::permission::least_role;
use crate::api::table::{Route, routes};

pub(crate) const ROUTES: &[Route] = &routes! {
    Admin Global shapes::CreateAccessKey => keys::create,
    Admin Global shapes::ListAccessKeys => keys::list,
    Admin Global shapes::RevokeAccessKey => keys::revoke,
    Admin Global shapes::ListAuditEntries => audit::list,
};

/// The token of an `Authorization: Bearer` header.
pub(crate) fn bearer(headers: &http::HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
