//! Finds the host that takes writes.

use std::fmt;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::session::{Connection, Driver, classify};
use super::settings::{Environment, Settings};
use super::target::{self, Target};
use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For this long, only the host that last took writes is asked.
const HEAD_START: Duration = Duration::from_millis(200);

/// Runs a future on threads of the store's own, so that the caller may be any thread at all.
pub(super) fn block_on<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(2).thread_name("postgres").enable_all().build()
    });
    let runtime = RUNTIME.as_ref().map_err(|error| Error::Away(format!("cannot start a thread: {error}")))?;
    let (sender, result) = mpsc::sync_channel(1);
    runtime.spawn(async move { sender.send(work.await).is_ok() });
    result.recv().unwrap_or_else(|_| Err(Error::Away("its driver failed".to_owned())))
}

pub(super) struct Hosts {
    targets: Vec<Target>,
    /// The index of the host that last took writes. When it changes, calls that wait for another host give up.
    primary: watch::Sender<usize>,
}

impl Hosts {
    pub(super) fn new(url: &str, environment: Environment) -> Result<Arc<Self>, Error> {
        let targets = target::all(Settings::gather(url, environment)?)?;
        Ok(Arc::new(Self { targets, primary: watch::Sender::new(0) }))
    }

    pub(super) fn connect(self: &Arc<Self>) -> Result<Connection, Error> {
        let hosts = Arc::clone(self);
        block_on(async move { hosts.race().await })
    }

    /// Hosts are tried side by side, so one that hangs costs no more than its head start.
    async fn race(&self) -> Result<Connection, Error> {
        let last = *self.primary.borrow();
        let mut attempts: FuturesUnordered<_> = (0..self.targets.len())
            .map(|host| async move {
                if host != last {
                    sleep(HEAD_START).await;
                }
                (host, self.attempt(&self.targets[host]).await)
            })
            .collect();
        let (mut causes, mut is_transient) = (Vec::new(), true);
        while let Some((host, attempt)) = attempts.next().await {
            let cause = match attempt {
                Ok(driver) => {
                    self.primary.send_replace(host);
                    return Ok(Connection::new(driver, host, self.primary.subscribe()));
                }
                Err(Error::Away(cause)) => cause,
                Err(Error::Refused(cause)) => {
                    is_transient = false;
                    self.targets[host].with_remedy(cause)
                }
                Err(other) => return Err(other),
            };
            causes.push(format!("{}: {cause}", self.targets[host]));
        }
        Err(if is_transient { Error::Away } else { Error::Refused }(causes.join("; ")))
    }

    async fn attempt(&self, Target { config, tls, .. }: &Target) -> Result<Driver, Error> {
        let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let opened = timeout(limit, Driver::open(config, tls.clone())).await;
        opened.map_err(|_| Error::Away(format!("no answer in {limit:?}")))?.map_err(classify)
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.targets.iter().map(Target::to_string).collect();
        let database = self.targets[0].config.get_dbname();
        write!(f, "postgres://{}/{}", hosts.join(","), database.unwrap_or_default())
    }
}
