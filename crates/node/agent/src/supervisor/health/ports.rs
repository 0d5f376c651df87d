//! Tries the published ports of running tasks, which is all that can be known of them without the engine.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use stowline_model::observation::Binding;
use stowline_model::resources::Protocol;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{HealthChange, Shared, report};

const PAUSE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CONCURRENT_TASKS: usize = 128;

pub(super) async fn watch(shared: &Shared) -> Infallible {
    let engine_host = &engine_host(shared.config.docker_host.as_deref());
    loop {
        let tasks = shared.unstopped.borrow().clone();
        let tries = stream::iter(tasks).map(|(task, bindings)| async move {
            is_unreachable(engine_host, &bindings).await.then_some(task)
        });
        let unreachable = tries.buffer_unordered(CONCURRENT_TASKS).filter_map(std::future::ready);
        report(shared, HealthChange::Unreachable(unreachable.collect().await));
        sleep(PAUSE).await;
    }
}

/// Returns where the engine publishes ports. On loopback Docker's proxy accepts a connection even if the container is
/// gone, so any other address of this machine is better: there the kernel passes it straight on.
fn engine_host(docker_host: Option<&str>) -> String {
    let remote = docker_host.and_then(|url| url.strip_prefix("tcp://")?.rsplit_once(':'));
    let remote = remote.map(|(host, _)| host.trim_matches(['[', ']']).to_owned());
    remote.unwrap_or_else(|| {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let own = interfaces.iter().find(|interface| {
            interface.ip().is_ipv4() && !interface.is_loopback() && !interface.is_link_local()
        });
        own.map_or(Ipv4Addr::LOCALHOST.into(), if_addrs::Interface::ip).to_string()
    })
}

/// A task may publish a port that it never listens on, so one open port is enough.
async fn is_unreachable(engine_host: &str, bindings: &[Binding]) -> bool {
    let tcp = bindings.iter().filter(|binding| binding.protocol == Protocol::Tcp);
    let open = join_all(tcp.map(|binding| {
        let is_any = matches!(binding.address.as_str(), "" | "0.0.0.0" | "::");
        is_open(if is_any { engine_host } else { &binding.address }, binding.host.first)
    }))
    .await;
    !open.is_empty() && !open.contains(&true)
}

async fn is_open(host: &str, port: u16) -> bool {
    matches!(timeout(CONNECT_TIMEOUT, TcpStream::connect((host, port))).await, Ok(Ok(_)))
}
