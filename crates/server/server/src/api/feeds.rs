//! CreateFeedToken, RevokeFeedTokens and DescribeFeeds.

use super::arns::cluster_name;
use super::{Api, Reply};
use crate::error::ApiError;
use crate::extension::{
    CreateFeedToken, DescribeFeeds, Feed, FeedToken, FeedTokensRevoked, Feeds, RevokeFeedTokens,
};
use crate::{feeds, secret};

pub(super) async fn create_token(api: &Api, request: CreateFeedToken) -> Reply<CreateFeedToken> {
    let cluster = cluster_name(request.cluster.as_deref());
    let token = format!("feed-{}", secret::random_hex::<32>());
    api.decide(|control, _| Ok(control.add_feed_token(cluster, secret::digest(&token))?)).await?;
    Ok(FeedToken { token })
}

pub(super) async fn revoke_tokens(api: &Api, request: RevokeFeedTokens) -> Reply<RevokeFeedTokens> {
    if request.all == request.token.is_some() {
        return Err(ApiError::invalid("Give either token or all."));
    }
    let cluster = cluster_name(request.cluster.as_deref());
    let digest = request.token.map(secret::digest);
    match api.decide(|control, _| Ok(control.revoke_feed_tokens(cluster, digest.as_deref())?)).await? {
        0 if !request.all => Err(ApiError::invalid(format!("The cluster {cluster} has no such feed token."))),
        revoked => Ok(FeedTokensRevoked { revoked }),
    }
}

pub(super) async fn describe(api: &Api, request: DescribeFeeds) -> Reply<DescribeFeeds> {
    let cluster = cluster_name(request.cluster.as_deref());
    let endpoints =
        api.view(|control, now| Ok(feeds::endpoints(control, cluster, &api.front.url, now)?)).await?;
    let rendered = tokio::task::spawn_blocking(move || {
        let (traefik, mut refusals) = feeds::render(Feed::Traefik, &endpoints);
        let (prometheus, more) = feeds::render(Feed::Prometheus, &endpoints);
        refusals.extend(more);
        Feeds { traefik, prometheus, refusals }
    });
    rendered.await.map_err(ApiError::server)
}
