//! Who makes a request, and the audit entry that records it.
//!
//! The entry is committed together with the request's first change to the cluster state, so a crash
//! cannot part them. A request that changes only something else is recorded before it is answered.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::body::Body;
use parking_lot::Mutex;
use stowline_control::Control;
use stowline_model::audit::AuditEntry;
use stowline_model::time::Timestamp;

use crate::resource::{self, Member};
use crate::route::Access;
use crate::{ApiError, Leader, Route, permission, revocation};

/// A principal is the holder of an access key.
pub type Principal = stowline_wire::stowline::access::Key;

/// This is the client's own address, even when a follower has forwarded its request.
#[derive(Debug, Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

/// A caller is the sender of one request, whose signature or session has been verified.
pub struct Caller {
    pub principal: Principal,
    pub address: ClientAddress,
    pub request_id: String,
    /// The audit entry waits here until it is handed to the core.
    audit: Mutex<Option<AuditEntry>>,
    /// This maps the path of each request member that has no effect to the reason.
    pub(crate) without_effect: Mutex<BTreeMap<String, &'static str>>,
}

impl Caller {
    pub fn new(principal: Principal, address: ClientAddress, request_id: String) -> Self {
        Self { principal, address, request_id, audit: Mutex::default(), without_effect: Mutex::default() }
    }

    /// Serves the request whose JSON is `body`. Every client of the route table comes through here.
    pub async fn call(&self, leader: &Leader, route: &'static Route, body: &[u8]) -> Result<Body, ApiError> {
        let key = &self.principal.access_key_id;
        let handled = (route.handler)(leader, self, route, body);
        let reply = match route.access {
            Access::Read => revocation::cancel_on_revocation(leader, key, handled).await?,
            _ => handled.await?,
        };
        if self.audit.lock().is_some() {
            leader.engine.decide(|control, now| self.write_audit_entry(control, now)).await?;
        }
        Ok(revocation::guard_stream(leader, key, reply))
    }

    /// Checks the permission for a request, and prepares its audit entry. [`routes!`](crate::routes) calls this
    /// before each handler. `members` fails for a request that cannot be read.
    pub fn authorize(
        &self,
        leader: &Leader,
        route: &Route,
        members: &dyn Fn() -> Result<Vec<Member>, ApiError>,
    ) -> Result<(), ApiError> {
        permission::check(leader, &self.principal, route, members)?;
        if route.access.is_audited() {
            *self.audit.lock() = Some(AuditEntry {
                at: Timestamp(0),
                actor: self.principal.access_key_id.clone(),
                actor_name: self.principal.name.clone(),
                operation: route.action(),
                subjects: resource::subjects(route, &members()?),
                source: self.address.0.to_string(),
                request_id: self.request_id.clone(),
            });
        }
        Ok(())
    }

    fn write_audit_entry(&self, control: &mut Control, now: Timestamp) {
        if let Some(entry) = self.audit.lock().take() {
            control.audit(AuditEntry { at: now, ..entry });
        }
    }

    /// Runs one step on the core, and adds the audit entry if the step changed anything.
    pub(crate) fn auditing<T>(
        &self,
        control: &mut Control,
        now: Timestamp,
        step: impl FnOnce(&mut Control) -> T,
    ) -> T {
        if self.audit.lock().is_none() {
            return step(control);
        }
        let (result, changed) = control.noting_change(step);
        if changed {
            self.write_audit_entry(control, now);
        }
        result
    }
}
