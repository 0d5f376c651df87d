//! CreateJoinToken, ListJoinTokens and RevokeJoinToken.

use std::time::Duration;

use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::attribute::{
    self, Attributes, BUILT_IN, CPU_ARCHITECTURE, MAX_CUSTOM, OS_FAMILY, OS_TYPE,
};
use stowline_model::platform::{LINUX_FAMILY, OsType, WINDOWS_FAMILIES};
use stowline_model::record;
use stowline_model::time::Timestamp;
use stowline_trust::certificate::Fingerprint;
use stowline_trust::{random, token};
use stowline_wire::stowline::tokens::{
    CreateJoinToken, JoinToken, JoinTokenState, JoinTokens, ListJoinTokens, RevokeJoinToken,
};

const DAY: u64 = 24 * 3600;
const MAX_TTL_SECONDS: u64 = 3650 * DAY;
/// An id is this many of the first digits of a token's digest.
const ID_DIGITS: usize = 12;
/// The architectures have the names that an agent gives them, and include those for which it must be built from source.
const ARCHITECTURES: [&str; 8] =
    ["x86_64", "arm64", "i386", "arm", "riscv64", "powerpc64", "s390x", "loongarch64"];

fn describe(token: &record::JoinToken, now: Timestamp) -> JoinTokenState {
    JoinTokenState {
        id: token.digest.chars().take(ID_DIGITS).collect(),
        cluster: token.cluster.clone(),
        status: token.status(now),
        created_at: output::time(token.created_at),
        expires_at: output::time(token.expires_at),
        uses: token.uses,
        max_uses: token.max_uses,
        attributes: token.attributes.clone(),
    }
}

fn check_pins(pins: &Attributes) -> Result<(), ApiError> {
    for (name, value) in pins {
        attribute::validate(name, value.as_deref()).map_err(stowline_control::Error::from)?;
        if !attribute::is_custom(name) && !BUILT_IN.contains(&name.as_str()) {
            return Err(ApiError::invalid(format!(
                "Attribute {name} is the agent's, so a token cannot pin it."
            )));
        }
    }
    if pins.keys().filter(|name| attribute::is_custom(name)).count() > MAX_CUSTOM {
        return Err(ApiError::invalid(format!("A token can pin at most {MAX_CUSTOM} custom attributes.")));
    }
    check_platform(pins).map_err(|problem| ApiError::invalid(format!("No node could join: {problem}.")))
}

/// A node may have either edition of a release, or no known release.
fn is_family(family: &str) -> bool {
    let family = family.to_ascii_uppercase();
    let release =
        |family: &str| family.strip_suffix("_FULL").or(family.strip_suffix("_CORE")).map(str::to_owned);
    [LINUX_FAMILY, "WINDOWS"].contains(&family.as_str())
        || WINDOWS_FAMILIES.iter().any(|known| release(known) == release(&family))
}

/// These pins are compared with what a node measures, so only some values can match.
fn check_platform(pins: &Attributes) -> Result<(), String> {
    let value = |name| pins.get(name).and_then(Option::as_deref);
    let systems = [OsType::Linux, OsType::Windows].map(OsType::as_str);
    for (name, known) in [(OS_TYPE, &systems[..]), (CPU_ARCHITECTURE, &ARCHITECTURES)] {
        if let Some(given) =
            value(name).filter(|given| !known.iter().any(|candidate| candidate.eq_ignore_ascii_case(given)))
        {
            return Err(format!("{name} is one of {}, not {given}", known.join(", ")));
        }
    }
    let Some(family) = value(OS_FAMILY) else { return Ok(()) };
    match (OsType::of_family(family).filter(|_| is_family(family)), value(OS_TYPE)) {
        (None, _) => {
            Err(format!("{OS_FAMILY} is LINUX or a family such as WINDOWS_SERVER_2022_CORE, not {family}"))
        }
        (Some(system), Some(os)) if !os.eq_ignore_ascii_case(system.as_str()) => {
            Err(format!("{family} is not a family of {os}"))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn create(
    leader: &Leader,
    caller: &Caller,
    request: CreateJoinToken,
) -> Reply<CreateJoinToken> {
    let ttl = request.ttl_seconds.unwrap_or(DAY);
    if !(1..=MAX_TTL_SECONDS).contains(&ttl) {
        return Err(ApiError::invalid("A join token lives for at least a second and at most 3650 days."));
    }
    if request.max_uses == Some(0) {
        return Err(ApiError::invalid("A join token allows at least one use."));
    }
    check_pins(&request.attributes)?;
    let token = token::compose(random::bytes(), leader.endpoint.ca.as_deref().map(Fingerprint::of));
    leader
        .decide(caller, |control, now| {
            let record = record::JoinToken {
                digest: token::digest(token::credential(&token)),
                cluster: cluster_name(request.cluster.as_deref()).to_owned(),
                created_at: now,
                expires_at: now + Duration::from_secs(ttl),
                max_uses: request.max_uses,
                attributes: request.attributes,
                ..Default::default()
            };
            let state = describe(&record, now);
            control.create_token(record)?;
            Ok(JoinToken { token, server_url: leader.endpoint.url.clone(), state })
        })
        .await
}

pub(crate) async fn list(leader: &Leader, _: &Caller, request: ListJoinTokens) -> Reply<ListJoinTokens> {
    let page = Page::<String>::new::<ListJoinTokens>(
        request.max_results,
        request.next_token.as_deref(),
        MAX_RESULTS,
    )?;
    let cluster = request.cluster.as_deref().map(|cluster| cluster_name(Some(cluster)));
    leader
        .view(|control, now| {
            cluster.map(|cluster| control.cluster(cluster)).transpose()?;
            let found = control
                .tokens_from(page.after.as_deref().unwrap_or_default())
                .filter(|token| page.after.as_ref() != Some(&token.digest))
                .filter(|token| cluster.is_none_or(|cluster| cluster == token.cluster));
            let (tokens, next_token) = page.cut(found, |token| token.digest.clone());
            Ok(JoinTokens {
                tokens: tokens.into_iter().map(|token| describe(token, now)).collect(),
                next_token,
            })
        })
        .await
}

pub(crate) async fn revoke(
    leader: &Leader,
    caller: &Caller,
    request: RevokeJoinToken,
) -> Reply<RevokeJoinToken> {
    let given = token::credential(&request.token);
    let start = if given.len() == ID_DIGITS { given.to_ascii_lowercase() } else { token::digest(given) };
    leader
        .decide(caller, |control, now| {
            let found = control.tokens_from(&start).next().map(|token| token.digest.clone());
            let revoked = found
                .filter(|digest| digest.starts_with(&start))
                .and_then(|digest| control.revoke_token(&digest));
            revoked.map(|token| describe(token, now)).ok_or_else(|| {
                ApiError::invalid("There is no such join token; give a whole token, or an id from the list.")
            })
        })
        .await
}
