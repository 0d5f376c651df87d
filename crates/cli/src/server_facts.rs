//! What user data needs to know of a server: its CA, and the digests of the programs that it hands out.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use http::Request;
use http::header::HOST;
use stowline_trust::{DialError, Dialer, ServerUrl, Trust, certificate, token};
use stowline_wire::stowline::programs::{self, Program};

use crate::transport;

/// The timeout is long because the server copies every program for its first listing.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct ServerFacts {
    pub(crate) ca_pem: Option<String>,
    /// Each platform's SHA-256 digest, in hex.
    pub(crate) programs: BTreeMap<String, String>,
    /// Why the server could not be asked.
    pub(crate) failure: Option<String>,
}

async fn list_programs(dialer: &Dialer) -> Result<BTreeMap<String, String>, DialError> {
    let request =
        Request::get(programs::PATH).header(HOST, dialer.url().authority()).body(Default::default());
    let reply = transport::send(dialer, request.map_err(|error| dialer.unreachable(error))?).await?;
    let status = reply.status();
    let body = transport::collect(reply.into_body()).await.map_err(|error| dialer.unreachable(error))?;
    let is_digest = |program: &Program| {
        program.sha256.len() == 64 && program.sha256.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let listing = serde_json::from_slice::<BTreeMap<String, Program>>(&body)
        .ok()
        .filter(|listing| listing.values().all(is_digest))
        .ok_or_else(|| dialer.unreachable(format!("it answered {status} with no list of programs")))?;
    Ok(listing.into_iter().map(|(platform, program)| (platform, program.sha256)).collect())
}

/// Asks the server, without ever sending the token. With a placeholder for the token and no CA file, only a
/// loopback server is asked, so that user data can be rendered offline.
pub(crate) async fn fetch(server: &str, token: &str, ca_file: Option<&Path>) -> Result<ServerFacts> {
    let fingerprint = token::fingerprint(token);
    let certificates = ca_file.map(|file| certificate::read_named(file, fingerprint));
    let certificates = certificates.transpose()?.unwrap_or_default();
    let facts = |authorities: &[_], programs| ServerFacts {
        ca_pem: Some(certificate::to_pem(authorities)).filter(|text| !text.is_empty()),
        programs,
        failure: None,
    };
    let offline = facts(&certificates, BTreeMap::new());
    let url = match server.parse::<ServerUrl>() {
        Ok(url) if token::is_well_formed(token) || ca_file.is_some() || url.is_loopback() => url,
        Err(error) if fingerprint.is_some() => bail!(error),
        _ => return Ok(offline),
    };
    ensure!(
        url.is_tls() || fingerprint.is_none(),
        "the join token is for a server that speaks TLS; write https://{}",
        url.authority()
    );
    let dialer = Dialer::new(url, Trust { certificates, fingerprint });
    let listed = tokio::time::timeout(TIMEOUT, list_programs(&dialer)).await;
    match listed.unwrap_or_else(|_| Err(dialer.unreachable("it did not answer"))) {
        Ok(programs) if offline.ca_pem.is_some() => Ok(ServerFacts { programs, ..offline }),
        Ok(programs) => Ok(facts(&dialer.authorities(), programs)),
        Err(error @ DialError::Untrusted { .. }) if fingerprint.is_some() || ca_file.is_some() => {
            bail!(error)
        }
        Err(error) if fingerprint.is_some() && ca_file.is_none() => {
            bail!(
                "{error}; or, to render without the server, pass --ca-file with the ca.pem of its data directory"
            )
        }
        Err(error) => Ok(ServerFacts { failure: Some(error.to_string()), ..offline }),
    }
}
