//! Runs a permitted request, and records it if it changes anything or reads a secret.
//!
//! The entry is committed together with the request's first change to the cluster state, so a crash
//! cannot part them. A request that changes only something else is recorded before it is answered.

use std::cell::RefCell;

use axum::body::Body;
use serde_json::Value;
use stowline_control::Control;
use stowline_model::audit::AuditEntry;
use stowline_model::time::Timestamp;

use super::permission::{self, texts};
use super::{Principal, revocation, shapes};
use crate::api::table::{Need, Route};
use crate::api::{Api, Reply, render};
use crate::error::ApiError;

/// The members that say what a request acts on. None of them can hold a secret's value.
const SUBJECTS: &str = "cluster clusterName service serviceName serviceDeploymentArn task tasks family \
    taskDefinition taskDefinitions containerInstance containerInstances capacityProvider capacityProviders \
    resourceArn ResourceId name Name Names Path SecretId SecretIdList logGroupName logStreamName group \
    container count desired desiredCount status role clusters key";
const MAX_SUBJECTS: usize = 20;
const MAX_SUBJECT_BYTES: usize = 512;
const MAX_PAGE: u32 = 1000;

tokio::task_local! {
    /// The entry of the request that this task serves, until it has been handed to the core.
    static UNWRITTEN: RefCell<Option<AuditEntry>>;
    static CALLER: String;
}

/// The id of the key whose request is being served.
pub(crate) fn caller() -> Result<String, ApiError> {
    CALLER.try_with(String::clone).map_err(ApiError::server)
}

/// A request whose signature holds.
pub(crate) struct Call<'a> {
    pub(crate) key: &'a Principal,
    pub(crate) route: &'static Route,
    pub(crate) body: &'a [u8],
    pub(crate) source: String,
    pub(crate) request_id: String,
}

pub(crate) fn is_recorded(route: &Route) -> bool {
    match route.need {
        Need::Read => false,
        Need::Reveal => true,
        // Log lines are data, and one entry for each batch of them would drown the rest.
        Need::Deploy => route.name != "PutLogEvents",
        Need::Admin => !route.name.starts_with("List") && !route.name.starts_with("Describe"),
    }
}

fn subjects(request: &Value) -> Vec<String> {
    let of = |member: &'static str| {
        let number = request[member].as_number().map(ToString::to_string);
        texts(request, member).map(str::to_owned).chain(number).map(move |mut value| {
            value.truncate(value.floor_char_boundary(MAX_SUBJECT_BYTES));
            format!("{member}={value}")
        })
    };
    SUBJECTS.split_whitespace().flat_map(of).take(MAX_SUBJECTS).collect()
}

fn write(control: &mut Control, now: Timestamp) {
    if let Ok(Some(entry)) = UNWRITTEN.try_with(RefCell::take) {
        control.audit(AuditEntry { at: now, ..entry });
    }
}

fn is_unwritten() -> bool {
    UNWRITTEN.try_with(|entry| entry.borrow().is_some()).unwrap_or(false)
}

/// Runs one step of a request on the core.
pub(crate) fn recording<T>(control: &mut Control, now: Timestamp, step: impl FnOnce(&mut Control) -> T) -> T {
    if !is_unwritten() {
        return step(control);
    }
    let (result, changed) = control.noting_change(step);
    if changed {
        write(control, now);
    }
    result
}

impl Call<'_> {
    pub(crate) async fn serve(self, api: &Api) -> Result<Body, ApiError> {
        let key = &self.key.access_key_id;
        let reply = match self.route.need {
            Need::Read => revocation::cut_short(api, key, self.run(api)).await,
            Need::Reveal | Need::Deploy | Need::Admin => self.run(api).await,
        };
        reply.map(|reply| revocation::guard_stream(api, key, reply))
    }

    async fn run(self, api: &Api) -> Result<Body, ApiError> {
        let Self { key, route, body, source, request_id } = self;
        permission::check(api, key, route, body).await?;
        let handle = || CALLER.scope(key.access_key_id.clone(), (route.handler)(api, body));
        if !is_recorded(route) {
            return handle().await;
        }
        let entry = AuditEntry {
            at: Timestamp(0),
            actor: key.access_key_id.clone(),
            actor_name: key.name.clone(),
            operation: format!("{}:{}", route.api(), route.name),
            subjects: subjects(&(route.members)(body)?),
            source,
            request_id,
        };
        let serve = async {
            let reply = handle().await?;
            if is_unwritten() {
                api.engine.decide(write).await?;
            }
            Ok(reply)
        };
        UNWRITTEN.scope(RefCell::new(Some(entry)), serve).await
    }
}

pub(super) async fn list(api: &Api, request: shapes::ListAuditEntries) -> Reply<shapes::ListAuditEntries> {
    let size = request.max_results.unwrap_or(MAX_PAGE);
    if !(1..=MAX_PAGE).contains(&size) {
        return Err(ApiError::invalid(format!("maxResults must be 1 to {MAX_PAGE}.")));
    }
    let before = request.next_token.map(|token| token.parse()).transpose();
    let before = before.map_err(|_| ApiError::invalid("nextToken is not one that this operation gave."))?;
    let since = request.since.map(|at| Timestamp(at.0));
    let mut rows = api.engine.read(move |reader| reader.audit(since, before, size + 1)).await?;
    let more = rows.len() > size as usize;
    rows.truncate(size as usize);
    let next_token = rows.last().filter(|_| more).map(|(key, _)| key.to_string());
    let shown = |(_, entry)| {
        let AuditEntry { at, actor, actor_name, operation, subjects, source, request_id } = entry;
        shapes::AuditEntry {
            at: render::time(at),
            actor,
            actor_name,
            operation,
            subjects,
            source,
            request_id,
        }
    };
    Ok(shapes::AuditEntries { entries: rows.into_iter().map(shown).collect(), next_token })
}
