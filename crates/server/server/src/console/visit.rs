//! One request of somebody who has signed in, and their way to the operations.

use axum::body::{self, Body};
use http::request::Parts;
use stowline_control::DEFAULT_CLUSTER;
use stowline_wire::{Operation, ecs};

use super::fields::{self, Fields};
use super::sessions::Session;
use super::words;
use crate::access::{self, Call, Principal};
use crate::api::table::{self, Route};
use crate::api::{Api, Reply};
use crate::error::ApiError;
use crate::listener::Source;
use crate::trace::Trace;

pub(super) struct Visit<'a> {
    pub(super) api: &'a Api,
    pub(super) key: Principal,
    pub(super) session: Session,
    pub(super) cluster: String,
    /// Those that the key may see.
    pub(super) clusters: Vec<String>,
    pub(super) query: Fields,
    path: &'a str,
    source: Source,
}

fn route<R: Operation>() -> Result<&'static Route, ApiError> {
    table::find(&format!("{}.{}", R::PREFIX, R::NAME))
}

impl<'a> Visit<'a> {
    pub(super) async fn begin(
        api: &'a Api,
        key: Principal,
        session: Session,
        source: Source,
        head: &'a Parts,
        cluster: Option<&str>,
    ) -> Result<Self, ApiError> {
        let mut visit = Self {
            api,
            key,
            session,
            cluster: String::new(),
            clusters: Vec::new(),
            query: Fields::of_query(head),
            path: head.uri.path(),
            source,
        };
        visit.clusters = visit.own_clusters().await?;
        let usual = visit.clusters.iter().find(|name| *name == DEFAULT_CLUSTER).or(visit.clusters.first());
        visit.cluster = cluster.or(usual.map(String::as_str)).unwrap_or(DEFAULT_CLUSTER).to_owned();
        Ok(visit)
    }

    async fn own_clusters(&self) -> Result<Vec<String>, ApiError> {
        if let Some(own) = &self.key.clusters {
            return Ok(own.clone());
        }
        let (mut names, mut next_token) = (Vec::new(), None);
        loop {
            let page = self.call(ecs::ListClustersRequest { next_token, ..Default::default() }).await?;
            names.extend(page.cluster_arns.iter().flatten().map(|arn| words::last_part(arn).to_owned()));
            next_token = page.next_token;
            if next_token.is_none() {
                return Ok(names);
            }
        }
    }

    /// The body of the reply, as it arrives.
    pub(super) async fn stream<R: Operation>(&self, request: R) -> Result<Body, ApiError> {
        let route = route::<R>()?;
        let trace = Trace::within(route, self.source);
        let call = Call {
            key: &self.key,
            route,
            body: &serde_json::to_vec(&request)?,
            source: self.source.0.to_string(),
            request_id: trace.id.clone(),
        };
        let outcome = call.serve(self.api).await;
        trace.answered(Some(&self.key), outcome.as_ref().err());
        outcome
    }

    pub(super) async fn call<R: Operation>(&self, request: R) -> Reply<R> {
        let reply = body::to_bytes(self.stream(request).await?, usize::MAX).await;
        Ok(serde_json::from_slice(&reply.map_err(ApiError::server)?)?)
    }

    /// Whether to offer an action. The call itself is what decides.
    pub(super) fn may<R: Operation>(&self) -> bool {
        self.key.clusters.as_ref().is_none_or(|own| own.contains(&self.cluster))
            && route::<R>().is_ok_and(|route| self.key.role >= access::least_role(route))
    }

    /// For a request's `cluster` member.
    pub(super) fn cluster(&self) -> Option<String> {
        Some(self.cluster.clone())
    }

    /// Of a page of this cluster. `page` is empty or begins with a slash.
    pub(super) fn url(&self, page: &str) -> String {
        self.session.url(&format!("/clusters/{}{page}", self.cluster))
    }

    /// Of one of its `nodes`, `services` or `tasks`, by ARN or by name.
    pub(super) fn url_of(&self, kind: &str, reference: &str) -> String {
        self.url(&format!("/{kind}/{}", words::last_part(reference)))
    }

    /// Of this page, with some fields of its query changed.
    pub(super) fn url_with(&self, changes: &[(&str, &str)]) -> String {
        fields::url(self.path, &self.query.with(&[changes, &[("done", "")]].concat()))
    }
}
