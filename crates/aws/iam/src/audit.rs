//! Reads the audit log, for ListAuditEntries.

use stowline_gateway::{ApiError, Caller, Leader, Reply, output};
use stowline_model::audit::AuditEntry;
use stowline_model::time::Timestamp;
use stowline_wire::stowline::access;

const MAX_PAGE: u32 = 1000;

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: access::ListAuditEntries,
) -> Reply<access::ListAuditEntries> {
    let size = request.max_results.unwrap_or(MAX_PAGE);
    if !(1..=MAX_PAGE).contains(&size) {
        return Err(ApiError::invalid(format!("maxResults must be 1 to {MAX_PAGE}.")));
    }
    let before = request.next_token.map(|token| token.parse()).transpose();
    let before = before.map_err(|_| ApiError::invalid("nextToken is not one that this operation gave."))?;
    let since = request.since.map(|at| Timestamp(at.0));
    let mut rows = leader.engine.read(move |reader| reader.audit(since, before, size + 1)).await?;
    let more = rows.len() > size as usize;
    rows.truncate(size as usize);
    let next_token = rows.last().filter(|_| more).map(|(key, _)| key.to_string());
    let render = |(_, entry)| {
        let AuditEntry { at, actor, actor_name, operation, subjects, source, request_id } = entry;
        access::AuditEntry {
            at: output::time(at),
            actor,
            actor_name,
            operation,
            subjects,
            source,
            request_id,
        }
    };
    Ok(access::AuditEntries { entries: rows.into_iter().map(render).collect(), next_token })
}
