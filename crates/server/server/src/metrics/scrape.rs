//! `GET /metrics`, which every server answers for itself.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use stowline_engine::metrics::COMMITS;
use stowline_gateway::bearer;
use stowline_gateway::metrics::EVENTS;
use stowline_logs::Logs;
use tokio::time::timeout;

use super::{fleet, logs, process};
use crate::leader_proxy::LeaderProxy;
use crate::leadership::LeaderStatus;

const UNAUTHORIZED_MESSAGE: &str = "this needs the header `Authorization: Bearer TOKEN`, with a token from \
    `stowline metrics token`\n";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A scrape omits the store's figures if they take longer than this.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn serve(State(proxy): State<Arc<LeaderProxy>>, headers: HeaderMap) -> Response {
    match bearer(&headers) {
        Some(token) if proxy.metrics_tokens.is_valid(token).await => {}
        _ => {
            return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], UNAUTHORIZED_MESSAGE)
                .into_response();
        }
    }
    let status = proxy.status.borrow().clone();
    let leader = match &status {
        LeaderStatus::Leading(term) => Some(&term.leader).filter(|leader| leader.engine.is_serving()),
        LeaderStatus::Following { .. } | LeaderStatus::Unknown(_) => None,
    };
    let engine = leader.map(|leader| &leader.engine);
    let (clusters, log_totals) = tokio::join!(
        async { timeout(STORE_TIMEOUT, engine?.view(|control, _| fleet::count(control))).await.ok()?.ok() },
        async { timeout(STORE_TIMEOUT, leader?.state::<Logs>().totals()).await.ok()?.ok() },
    );
    let gauges = [
        ("leader", "1 while this server leads and serves", engine.is_some().into()),
        (
            "follower",
            "1 while this server follows a leader",
            matches!(status, LeaderStatus::Following { .. }).into(),
        ),
        (
            "agent_links",
            "Agents that are linked to this server",
            engine.map_or(0, |engine| engine.links.count()),
        ),
        ("requests_in_flight", "Operations that are under way", proxy.context.admission.under_way()),
    ];
    let render = move || {
        let mut registry = Registry::default();
        process::register(&mut registry);
        let own = registry.sub_registry_with_prefix("stowline");
        // A gauge, since promtool and other readers of the older text format refuse the type `info`.
        let release = own.sub_registry_with_label(("version".into(), env!("CARGO_PKG_VERSION").into()));
        release.register("build_info", "This server's release", ConstGauge::new(1_i64));
        for (name, help, value) in gauges {
            own.register(name, help, ConstGauge::new(value as i64));
        }
        EVENTS.register(own);
        COMMITS.register(own);
        fleet::register(own, &clusters.unwrap_or_default());
        log_totals.into_iter().for_each(|totals| logs::register(own, totals));
        let mut body = String::new();
        text::encode(&mut body, &registry).map(|()| body)
    };
    match tokio::task::spawn_blocking(render).await {
        Ok(Ok(body)) => ([(CONTENT_TYPE, OPEN_METRICS), (CACHE_CONTROL, "no-store")], body).into_response(),
        Ok(Err(_)) | Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
