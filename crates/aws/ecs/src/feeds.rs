//! CreateFeedToken, RevokeFeedTokens and DescribeFeeds.

use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name};
use stowline_trust::{random, token};
use stowline_wire::stowline::feeds::{
    CreateFeedToken, DescribeFeeds, Feed, FeedToken, FeedTokensRevoked, Feeds, RevokeFeedTokens,
};

pub(crate) async fn create_token(
    leader: &Leader,
    caller: &Caller,
    request: CreateFeedToken,
) -> Reply<CreateFeedToken> {
    let cluster = cluster_name(request.cluster.as_deref());
    let token = format!("feed-{}", random::hex::<32>());
    leader.decide(caller, |control, _| Ok(control.add_feed_token(cluster, token::digest(&token))?)).await?;
    Ok(FeedToken { token })
}

pub(crate) async fn revoke_tokens(
    leader: &Leader,
    caller: &Caller,
    request: RevokeFeedTokens,
) -> Reply<RevokeFeedTokens> {
    if request.all == request.token.is_some() {
        return Err(ApiError::invalid("Give either token or all."));
    }
    let cluster = cluster_name(request.cluster.as_deref());
    let digest = request.token.map(token::digest);
    match leader
        .decide(caller, |control, _| Ok(control.revoke_feed_tokens(cluster, digest.as_deref())?))
        .await?
    {
        0 if !request.all => Err(ApiError::invalid(format!("The cluster {cluster} has no such feed token."))),
        revoked => Ok(FeedTokensRevoked { revoked }),
    }
}

pub(crate) async fn describe(leader: &Leader, _: &Caller, request: DescribeFeeds) -> Reply<DescribeFeeds> {
    let cluster = cluster_name(request.cluster.as_deref());
    let endpoints = leader
        .view(|control, now| Ok(stowline_feeds::endpoints(control, cluster, &leader.endpoint.url, now)?))
        .await?;
    let rendered = tokio::task::spawn_blocking(move || {
        let (traefik, mut refusals) = stowline_feeds::render(Feed::Traefik, &endpoints);
        let (prometheus, more) = stowline_feeds::render(Feed::Prometheus, &endpoints);
        refusals.extend(more);
        Feeds { traefik, prometheus, refusals }
    });
    rendered.await.map_err(ApiError::server)
}
