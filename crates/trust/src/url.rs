//! A server's URL.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use http::Uri;
use rustls::pki_types::ServerName;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the server URL {url:?} {problem}")]
pub struct InvalidUrl {
    url: String,
    problem: &'static str,
}

/// A server's URL: `https://` with any host, or `http://` with a loopback one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerUrl {
    tls: bool,
    authority: String,
    name: ServerName<'static>,
    port: u16,
}

impl ServerUrl {
    /// Parses one or more URLs, separated by commas or spaces.
    pub fn list(text: &str) -> Result<Vec<Self>, InvalidUrl> {
        let urls = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|url| !url.is_empty());
        match urls.map(str::parse).collect::<Result<Vec<_>, _>>()? {
            none if none.is_empty() => Ok(vec![text.parse()?]),
            urls => Ok(urls),
        }
    }

    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// Returns the value of the `Host` header.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn name(&self) -> &ServerName<'static> {
        &self.name
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn is_loopback(&self) -> bool {
        match &self.name {
            ServerName::IpAddress(address) => IpAddr::from(*address).is_loopback(),
            name => name.to_str().eq_ignore_ascii_case("localhost"),
        }
    }
}

impl FromStr for ServerUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let refuse = |problem| InvalidUrl { url: text.to_owned(), problem };
        let url = parse(text.trim())
            .ok_or_else(|| refuse("must have the form https://HOST:8470 or http://127.0.0.1:8470"))?;
        if !url.tls && !url.is_loopback() {
            return Err(refuse(
                "is not a loopback address, and without TLS secrets would travel in the clear; write https://",
            ));
        }
        Ok(url)
    }
}

/// Whether the text is a host name or an IP address, with no scheme or port. IPv6 may be in brackets.
pub fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => ServerName::try_from(text).is_ok(),
    }
}

fn parse(text: &str) -> Option<ServerUrl> {
    let uri = text.parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none())?;
    let (tls, default_port) = match uri.scheme_str()? {
        "https" => (true, 443),
        "http" => (false, 80),
        _ => return None,
    };
    let authority = uri.authority()?;
    let port = match authority.as_str().strip_prefix(authority.host())? {
        "" => default_port,
        rest => rest.strip_prefix(':')?.parse().ok()?,
    };
    let name = ServerName::try_from(authority.host().trim_matches(['[', ']']).to_owned()).ok()?;
    Some(ServerUrl { tls, authority: authority.to_string(), name, port })
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_urls_and_plain_loopback_urls_are_taken() {
        for url in
            ["http://127.0.0.1:8470", "http://localhost:8470/", "http://[::1]:8470", "https://a.test:8470"]
        {
            assert_eq!(url.parse::<ServerUrl>().unwrap().port(), 8470);
        }
        assert_eq!("https://a.test".parse::<ServerUrl>().unwrap().port(), 443);
    }

    #[test]
    fn other_urls_are_refused_with_the_cause() {
        for (url, cause) in [
            ("http://203.0.113.7:8470", "loopback"),
            ("http://localhost.example:8470", "loopback"),
            ("127.0.0.1:8470", "form"),
            ("http://127.0.0.1:99999", "form"),
            ("http://user@127.0.0.1:8470", "form"),
            ("http://127.0.0.1:8470/api", "form"),
            ("", "form"),
        ] {
            let error = url.parse::<ServerUrl>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
