//! Checks the connection to the server step by step, and then its cluster. A step that fails ends the rest.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use stowline_model::time::Timestamp;
use stowline_trust::{DialError, certificate};
use stowline_wire::Operation;
use stowline_wire::stowline::diagnosis::{Condition, DescribeOverview, Overview};
use tokio_util::either::Either;

use super::{Check, split_remedy};
use crate::client::{Client, Connection, Refused};
use crate::commands::status;
use crate::words;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const TOLERATED_SKEW: Duration = Duration::from_secs(30);
const RENEW_WITHIN_DAYS: i64 = 14;
const MAX_NAMED: usize = 3;
const CLOCK_FIX: &str = "synchronise both clocks, as with `timedatectl set-ntp true`";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const VERSION_FIX: &str = "install the same release on both, the server first";

fn now() -> Timestamp {
    SystemTime::now().into()
}

pub(super) async fn call_with_timeout<R: Operation>(client: &Client, request: &R) -> Result<R::Reply> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, client.call(request)).await;
    answer.unwrap_or_else(|_| Err(anyhow!("{} did not answer within {CALL_TIMEOUT:?}", client.url())))
}

async fn transport(client: &Client) -> Result<Check, Check> {
    let stream = match client.dialer.dial().await {
        Ok(Either::Left(_)) => return Ok(Check::ok("tls", "is not used, as the server is on loopback")),
        Ok(Either::Right(stream)) => stream,
        Err(DialError::Untrusted { server, problem }) => {
            let fix = "set STOWLINE_CA_FILE to the ca.pem of its data directory, and use a name that its certificate has";
            return Err(Check::failed("tls", format!("cannot trust {server}: {problem}"), fix));
        }
        Err(DialError::Unreachable { server, problem }) => {
            let fix = "start it, or correct STOWLINE_ENDPOINT or --data-dir";
            return Err(Check::failed("server", format!("cannot reach {server}: {problem}"), fix));
        }
    };
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let validity = chain.first().and_then(|own| certificate::validity(own));
    Ok(match validity.map(|seconds| (seconds.end() - now().0 / 1000) / 86_400) {
        Some(days) if days < RENEW_WITHIN_DAYS => {
            Check::warning("tls", format!("the certificate expires in {days} days"), "renew it")
        }
        Some(days) => Check::ok("tls", format!("the certificate is trusted, and lasts {days} more days")),
        None => Check::ok("tls", "the certificate is trusted"),
    })
}

fn refusal(error: &anyhow::Error, cluster: &str) -> Check {
    let Some(Refused(body)) = error.downcast_ref() else {
        return Check::failed("server", error.to_string(), "see the server's log");
    };
    let message = body.message.as_str();
    match body.kind.as_str() {
        _ if message.starts_with("Signature expired") => Check::failed("clock", message, CLOCK_FIX),
        "ClusterNotFoundException" => {
            Check::failed("cluster", format!("there is no cluster {cluster}"), "name another with --cluster")
        }
        "AccessDeniedException" => Check::failed("key", message, "name one of its clusters with --cluster"),
        _ => Check::failed(
            "key",
            message,
            "set STOWLINE_ACCESS_KEY_ID and STOWLINE_SECRET_ACCESS_KEY to a key from `stowline key create`",
        ),
    }
}

/// Checks the clock's skew. The server read its clock at some time between `asked` and `answered`.
fn clock(theirs: Timestamp, asked: Timestamp, answered: Timestamp) -> Check {
    let (ahead, behind) = (asked.since(theirs), theirs.since(answered));
    let (skew, way) = if ahead > behind { (ahead, "ahead of") } else { (behind, "behind") };
    if skew <= TOLERATED_SKEW {
        return Check::ok("clock", format!("is within {} s of the server's", skew.as_secs() + 1));
    }
    let detail = format!("is {} s {way} the server's, and requests are refused from 900 s", skew.as_secs());
    Check::warning("clock", detail, CLOCK_FIX)
}

fn nodes(overview: &Overview) -> Check {
    let all: u64 = overview.fleet.iter().map(|part| part.nodes).sum();
    let impaired: u64 = overview.fleet.iter().map(|part| part.impaired).sum();
    match overview.fleet.iter().map(|part| part.disconnected).sum::<u64>() {
        _ if all == 0 => Check::warning(
            "nodes",
            format!("cluster {} has none", overview.cluster),
            "run `stowline agent` with a token from `stowline token create`",
        ),
        disconnected if impaired > 0 => {
            let named = overview.impaired_nodes.iter().take(MAX_NAMED);
            let named =
                words::joined(named.map(|node| format!("{} ({})", node.host_name, node.reason)), ", ");
            let disconnected =
                if disconnected > 0 { format!("{disconnected} disconnected and ") } else { String::new() };
            let list = words::command(&overview.cluster, "nodes");
            Check::warning(
                "nodes",
                format!("{disconnected}{impaired} of {all} impaired: {named}"),
                format!("find them with {list}, and run `stowline doctor` on each"),
            )
        }
        0 => Check::ok("nodes", format!("{all} of {all} connected")),
        disconnected => Check::warning(
            "nodes",
            format!("{disconnected} of {all} disconnected"),
            "find them with `stowline nodes`, and run `stowline doctor` on each",
        ),
    }
}

fn services(overview: &Overview) -> Check {
    let (all, unsteady) = (overview.services, overview.unsteady_count);
    let Some(worst) = overview.unsteady.first().filter(|service| service.condition > Condition::Waiting)
    else {
        return Check::ok("services", format!("{} of {all} steady", all.saturating_sub(unsteady)));
    };
    let named = overview
        .unsteady
        .iter()
        .take(MAX_NAMED)
        .map(|service| format!("{} ({})", service.name, service.summary));
    Check::warning(
        "services",
        format!("{unsteady} not steady: {}", Vec::from_iter(named).join(", ")),
        format!("run {}", words::command(&overview.cluster, &format!("why {}", worst.name))),
    )
}

fn stranded(overview: &Overview) -> Option<Check> {
    (overview.stranded_tasks > 0).then(|| {
        Check::warning(
            "tasks",
            format!("{} {}, and still running", overview.stranded_tasks, status::stranded(overview)),
            format!("run {}", words::command(&overview.cluster, "tasks stranded")),
        )
    })
}

fn store(overview: &Overview) -> Option<Check> {
    let stranded = words::command(&overview.cluster, "tasks stranded");
    let fix = format!("make those changes again, and run {stranded} for the tasks that it forgot");
    Some(Check::warning("store", status::rewind(overview)?, fix))
}

fn logs(overview: &Overview) -> Option<Check> {
    let (problem, fix) = split_remedy(overview.log_store_failure.as_ref()?, "see the server's log");
    Some(Check::failed("logs", problem, fix))
}

async fn examine(client: &Client, cluster: &str, checks: &mut Vec<Check>) -> Result<(), Check> {
    let tls = transport(client).await?;
    let asked = now();
    let overview =
        call_with_timeout(client, &DescribeOverview { cluster: Some(cluster.to_owned()), services: None })
            .await;
    if overview.as_ref().err().is_none_or(|error| error.is::<Refused>()) {
        checks.extend([Check::ok("server", format!("{} answers", client.url())), tls]);
    }
    let overview = overview.map_err(|error| refusal(&error, cluster))?;
    checks.push(Check::ok("key", format!("{} is accepted", client.key.access_key_id)));
    checks.extend(overview.server_time.map(|theirs| clock(Timestamp(theirs.0), asked, now())));
    checks.push(match overview.server_version.as_str() {
        VERSION => Check::ok("version", format!("{VERSION}, here and on the server")),
        theirs => {
            Check::warning("version", format!("{VERSION} here, and {theirs} on the server"), VERSION_FIX)
        }
    });
    checks.extend([nodes(&overview), services(&overview)]);
    checks.extend(store(&overview).into_iter().chain(logs(&overview)).chain(stranded(&overview)));
    Ok(())
}

/// Returns the checks, and the client if every step could be made.
pub(super) async fn check(connection: &Connection, cluster: &str) -> (Vec<Check>, Option<Client>) {
    let mut checks = Vec::new();
    let last = match connection.locate().await {
        Ok(Some(client)) => match examine(&client, cluster, &mut checks).await {
            Ok(()) => return (checks, Some(client)),
            Err(check) => check,
        },
        Ok(None) => Check::warning(
            "server",
            "none runs in the data directory",
            "start one with `stowline up`, or name one with STOWLINE_ENDPOINT",
        ),
        Err(error) => {
            let message = format!("{error:#}");
            let (problem, fix) = split_remedy(&message, "correct the STOWLINE_* variables, or --data-dir");
            Check::failed("server", problem, fix)
        }
    };
    checks.push(last);
    (checks, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_skew() {
        let detail = |theirs| clock(Timestamp(theirs), Timestamp(100_000), Timestamp(200_000)).detail;
        assert_eq!(detail(199_000), "is within 1 s of the server's");
        assert!(detail(10_000).starts_with("is 90 s ahead of"));
        assert!(detail(260_000).starts_with("is 60 s behind"));
    }
}
