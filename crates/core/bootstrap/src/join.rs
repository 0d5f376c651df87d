//! Where a node joins, with what token, and what it may trust on the way.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

use http::Uri;
use pem::{EncodeConfig, LineEnding};

use crate::Error;
use crate::names::checked_text;

#[derive(Clone)]
pub struct Join {
    pub server: ServerUrl,
    pub token: String,
    /// The server's CA. Without it the node relies on its system's trust store.
    pub ca_pem: Option<String>,
    /// The digests of the server's programs, by platform, such as `linux-x86_64`.
    pub programs: BTreeMap<String, Digest>,
    /// Why the server's programs could not be listed.
    pub listing_failure: Option<String>,
}

impl Join {
    pub fn new(server: ServerUrl, token: impl Into<String>) -> Self {
        Self { server, token: token.into(), ca_pem: None, programs: BTreeMap::new(), listing_failure: None }
    }

    pub(crate) fn checked_token(&self) -> Result<&str, Error> {
        let token = self.token.trim();
        if token.is_empty() || token.contains(char::is_control) { Err(Error::Token) } else { Ok(token) }
    }

    /// Returns only the certificates, encoded afresh, so that a key in the same file stays out of user data.
    pub(crate) fn certificates(&self) -> Result<Option<String>, Error> {
        let Some(text) = &self.ca_pem else { return Ok(None) };
        let blocks = pem::parse_many(text).map_err(|_| Error::Authority)?;
        let layout = EncodeConfig::new().set_line_ending(LineEnding::LF);
        let certificates: String = blocks
            .iter()
            .filter(|block| block.tag() == "CERTIFICATE" && !block.contents().is_empty())
            .map(|block| pem::encode_config(&pem::Pem::new("CERTIFICATE", block.contents()), layout))
            .collect();
        if certificates.is_empty() { Err(Error::Authority) } else { Ok(Some(certificates.trim_end().into())) }
    }
}

checked_text! {
    /// A server's address: `https://HOST[:PORT]`, or plain HTTP on loopback. It has no slash at its end.
    ServerUrl
}

checked_text! {
    /// An HTTP or HTTPS address in printable ASCII.
    ProgramUrl
}

checked_text! {
    /// A SHA-256 digest in lower-case hexadecimal.
    Digest
}

fn web_address(text: &str) -> Option<Uri> {
    let uri: Uri = text.parse().ok()?;
    let printable = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>#".contains(&byte));
    (printable && matches!(uri.scheme_str()?, "http" | "https") && !uri.host()?.is_empty()).then_some(uri)
}

impl ServerUrl {
    pub(crate) fn has_tls(&self) -> bool {
        self.0.starts_with("https:")
    }
}

impl FromStr for ServerUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |problem| Error::value("the server URL", text, problem);
        let malformed = || refuse("must have the form https://HOST:PORT");
        let uri = web_address(text.trim()).ok_or_else(malformed)?;
        let (Some(scheme), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(malformed());
        };
        let host = authority.host();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let is_valid_host =
            address.is_ok() || host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let port = authority.as_str().strip_prefix(host);
        let is_valid_port = port.is_some_and(|port| port.is_empty() || authority.port_u16().is_some());
        if !is_valid_host || !is_valid_port || uri.path() != "/" || uri.query().is_some() {
            return Err(malformed());
        }
        let loopback =
            address.is_ok_and(|address| address.is_loopback()) || host.eq_ignore_ascii_case("localhost");
        if scheme == "http" && !loopback {
            return Err(refuse("must use https, since the agent refuses plain HTTP off loopback"));
        }
        Ok(Self(format!("{scheme}://{authority}")))
    }
}

impl FromStr for ProgramUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let problem = "must be an http or https address, with unusual characters percent-encoded";
        web_address(text).map(|_| Self(text.to_owned())).ok_or(Error::value("the program URL", text, problem))
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(text.to_ascii_lowercase()))
        } else {
            Err(Error::value("the SHA-256 digest", text, "must be 64 hexadecimal digits"))
        }
    }
}
