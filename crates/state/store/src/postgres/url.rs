//! Reads a `postgres://` URL into libpq's keywords. tokio-postgres has a reader too, but it fills in defaults
//! that would hide the variables. No error repeats the URL, which may hold a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::Error;

fn invalid(why: &str) -> Error {
    Error::Url(why.to_owned())
}

/// Splits a host from its port, which is empty if there is none.
fn host_and_port(text: &str) -> Result<(&str, &str), Error> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    let whole = || Some((bracketed.strip_suffix(']')?, ""));
    bracketed
        .split_once("]:")
        .or_else(whole)
        .ok_or_else(|| invalid("write an IPv6 host as [::1] or [::1]:5432"))
}

/// Returns the URL's settings, leaving out empty parts before the query. Values are bytes, since a password need
/// not be text.
pub(super) fn parse(url: &str) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    let Some(("postgres" | "postgresql", rest)) = url.trim().split_once("://") else {
        return Err(invalid("it must look like postgres://USER@HOST:5432/DATABASE"));
    };
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = address.split_once('/').unwrap_or((address, ""));
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let pairs: Vec<_> = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    if database.contains('@') || pairs.iter().any(|(name, _)| name.contains('@')) {
        return Err(invalid("write / as %2F and ? as %3F in a password, or set PGPASSWORD instead"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty()).chain(pairs);
    Ok(given.map(|(name, value)| (name.to_owned(), percent_decode_str(value).collect())).collect())
}
