//! CreateJoinToken.

use std::time::Duration;

use stowline_model::record;

use super::arns::cluster_name;
use super::{Api, Reply, render};
use crate::error::ApiError;
use crate::extension::{CreateJoinToken, JoinToken};
use crate::secret;

const DAY: u64 = 24 * 3600;
const MAX_TTL_SECONDS: u64 = 3650 * DAY;

pub(super) async fn create(api: &Api, request: CreateJoinToken) -> Reply<CreateJoinToken> {
    let cluster = cluster_name(request.cluster.as_deref()).to_owned();
    let ttl = request.ttl_seconds.unwrap_or(DAY);
    if !(1..=MAX_TTL_SECONDS).contains(&ttl) {
        return Err(ApiError::invalid("A join token lives for at least a second and at most 3650 days."));
    }
    let token = format!("stow1_{}", secret::random_hex::<24>());
    api.decide(|control, now| {
        let expires_at = now + Duration::from_secs(ttl);
        let digest = secret::digest(&token);
        control.create_token(record::JoinToken {
            digest,
            cluster: cluster.clone(),
            created_at: now,
            expires_at,
        })?;
        Ok(JoinToken { token, cluster, expires_at: render::time(expires_at) })
    })
    .await
}
