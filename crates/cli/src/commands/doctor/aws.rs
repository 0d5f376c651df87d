//! Whether the AWS variables lead the AWS CLI and the SDKs to this server.

use stowline_trust::ServerUrl;
use stowline_wire::ecs;

use super::Check;
use super::server::call_with_timeout;
use crate::client::{Client, key_from};
use crate::system::variable;

const NAME: &str = "aws variables";
const FIX: &str = "run `eval \"$(stowline env)\"`";
/// The variables that name an endpoint. The first that is set wins.
const ENDPOINTS: [&str; 2] = ["AWS_ENDPOINT_URL_ECS", "AWS_ENDPOINT_URL"];

fn is_same(theirs: &ServerUrl, ours: &ServerUrl) -> bool {
    (theirs.is_tls(), theirs.port()) == (ours.is_tls(), ours.port())
        && (theirs.name() == ours.name() || (theirs.is_loopback() && ours.is_loopback()))
}

pub(super) async fn check(client: &Client) -> Check {
    let key = key_from("AWS");
    let Some((name, url)) = ENDPOINTS.into_iter().find_map(|name| Some((name, variable(name)?))) else {
        return match key {
            Some(_) => Check::warning(
                NAME,
                "a key is set with no AWS_ENDPOINT_URL, so AWS tools would call AWS",
                FIX,
            ),
            None => Check::ok(NAME, "none is set; `stowline env` points AWS tools at this server"),
        };
    };
    if !url.parse().is_ok_and(|url| is_same(&url, client.dialer.url())) {
        let fix = if name == ENDPOINTS[0] { format!("unset {name}") } else { FIX.to_owned() };
        return Check::warning(NAME, format!("{name} is {url}, and not {}", client.url()), fix);
    }
    if client.ca_file.is_some() && variable("AWS_CA_BUNDLE").is_none() {
        return Check::warning(NAME, "AWS_CA_BUNDLE is not set, so AWS tools will not trust the server", FIX);
    }
    let Some(key) = key else { return Check::warning(NAME, format!("{name} is set, but no key"), FIX) };
    match call_with_timeout(&Client { key, ..client.clone() }, &ecs::ListClustersRequest::default()).await {
        Ok(_) => Check::ok(NAME, "point at this server"),
        Err(error) => {
            Check::warning(NAME, format!("the server does not take AWS_ACCESS_KEY_ID: {error}"), FIX)
        }
    }
}
