//! Which server leads. On PostgreSQL that is the holder of the lease; on SQLite there is only one.
//!
//! A term has a `Leader` of its own, loaded afresh, and nothing of it survives the term. Its writes are
//! fenced by the store, and its reads by the [`LocalLease`].

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use stowline_engine::{LocalLease, blocking};
use stowline_gateway::{ServerContext, Term};
use stowline_store::{Claim, Lease, Postgres};
use stowline_trust::{Dialer, Trust};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Within one lease time, followers try to claim the lease this many times, and the leader renews it this
/// many times.
const CLAIMS_PER_LEASE: u32 = 15;
const RENEWALS_PER_LEASE: u32 = 6;
/// The leader gives up one part in this many of each lease, to allow for clocks that run at different rates.
const CLOCK_MARGIN_DIVISOR: u32 = 10;
/// The pause between claims is capped, so that a long lease does not lie idle after it is released.
const MAX_CLAIM_PAUSE: Duration = Duration::from_secs(1);
const KEY_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) enum LeaderStatus {
    /// No leader is known, for this reason.
    Unknown(Arc<str>),
    Leading(Term),
    Following {
        leader: Dialer,
        epoch: u64,
    },
}

/// The lease holds this description of its holder, so that the others can forward to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub(crate) url: String,
    /// This address is dialled in place of the URL's host.
    pub(crate) address: Option<SocketAddr>,
}

pub(crate) struct Candidate {
    pub(crate) context: Arc<ServerContext>,
    pub(crate) lease_time: Duration,
    pub(crate) database: Postgres,
    pub(crate) holder: Holder,
    pub(crate) status: watch::Sender<LeaderStatus>,
}

impl Candidate {
    /// Leads or follows until `stopping`, and then hands the lease on.
    pub(crate) async fn run(self, stopping: CancellationToken) {
        let ttl = self.lease_time;
        let poll = (ttl / CLAIMS_PER_LEASE).min(MAX_CLAIM_PAUSE);
        let holder = serde_json::to_string(&self.holder).unwrap_or_default();
        let (mut answered, mut refreshed) = (Instant::now(), Instant::now());
        while !stopping.is_cancelled() {
            let (asked, database, own) = (Instant::now(), self.database.clone(), holder.clone());
            let pause = match blocking(move || database.claim(&own, ttl)).await {
                Ok(Claim::Won { epoch }) => {
                    self.lead(LocalLease::leased(epoch, asked + ttl - ttl / CLOCK_MARGIN_DIVISOR), &stopping)
                        .await
                }
                Ok(Claim::Held(lease)) => {
                    answered = asked;
                    self.follow(&lease, &holder);
                    if refreshed.elapsed() > KEY_REFRESH_INTERVAL {
                        refreshed = Instant::now();
                        let admin_key = Arc::clone(&self.context.admin_key);
                        // The leader may have replaced the key that local commands read from the data directory.
                        spawn_blocking(move || admin_key.load());
                    }
                    poll.min(lease.remaining + Duration::from_millis(1))
                }
                Err(error) => {
                    // One failure is no reason to drop the links that pass through to a sound leader.
                    if answered.elapsed() > ttl
                        || !matches!(*self.status.borrow(), LeaderStatus::Following { .. })
                    {
                        self.report_no_leader(format!("this server cannot use the database: {error}"));
                    }
                    poll
                }
            };
            stopping.run_until_cancelled(sleep(pause)).await;
        }
    }

    fn report_no_leader(&self, reason: String) {
        self.status.send_if_modified(|status| {
            let has_changed = !matches!(status, LeaderStatus::Unknown(known) if **known == reason);
            if has_changed {
                tracing::warn!("no server is known to lead: {reason}");
                *status = LeaderStatus::Unknown(reason.into());
            }
            has_changed
        });
    }

    fn follow(&self, lease: &Lease, own: &str) {
        if matches!(*self.status.borrow(), LeaderStatus::Following { epoch, .. } if epoch == lease.epoch) {
            return;
        }
        let trust = Trust::in_certificates(self.context.endpoint.ca.iter().cloned().collect());
        let holder = serde_json::from_str::<Holder>(&lease.holder).ok().filter(|_| lease.holder != own);
        match holder.and_then(|holder| Some(Dialer::new(holder.url.parse().ok()?, trust).via(holder.address))) {
            Some(leader) if leader.url().is_tls() && !self.holder.url.starts_with("https:") => self.report_no_leader(format!(
                "the leader at {} speaks TLS and this server does not; start it with --tls",
                leader.url()
            )),
            Some(leader) => {
                tracing::info!("following the leader at {} (epoch {})", leader.url(), lease.epoch);
                self.status.send_replace(LeaderStatus::Following { leader, epoch: lease.epoch });
            }
            None => self.report_no_leader(
                "the lease is held under this server's own address; it runs out shortly, unless another server \
                 has the same --advertise-url and no --peer-address"
                    .to_owned(),
            ),
        }
    }

    /// Leads for one term, and returns the pause before the next claim.
    async fn lead(&self, lease: LocalLease, stopping: &CancellationToken) -> Duration {
        let (ttl, epoch) = (self.lease_time, lease.epoch);
        self.status.send_replace(LeaderStatus::Unknown(
            "this server has won the lease, and is loading the state".into(),
        ));
        let (database, renewed) = (self.database.clone(), lease.clone());
        // Renewal has its own thread, so that neither a long load nor a busy runtime lets the lease run out.
        let renewer = std::thread::Builder::new()
            .name("lease".to_owned())
            .spawn(move || renew(&database, &renewed, ttl));
        let database = self.database.clone();
        let term = match renewer {
            Ok(_) => {
                Term::begin(Arc::clone(&self.context), move || database.store(epoch), lease.clone()).await
            }
            Err(error) => Err(stowline_engine::StartError::Thread(error).into()),
        };
        match &term {
            Ok(term) => {
                tracing::info!("this server leads (epoch {epoch})");
                self.status.send_replace(LeaderStatus::Leading(term.clone()));
                if stopping.run_until_cancelled(lease.ended()).await.is_some() {
                    self.report_no_leader("this server's lease has run out".to_owned());
                }
                term.end().await;
            }
            Err(error) => {
                self.report_no_leader(format!("this server won the lease, but cannot lead: {error}"))
            }
        }
        lease.set_end(Instant::now());
        let database = self.database.clone();
        // If the release fails, the lease runs out by itself.
        let _ = blocking(move || database.release(epoch)).await;
        // A server that has just failed lets the others ask first.
        MAX_CLAIM_PAUSE.min(ttl) / if term.is_ok() { 2 } else { 1 }
    }
}

fn renew(database: &Postgres, lease: &LocalLease, ttl: Duration) {
    let mut pause = ttl / RENEWALS_PER_LEASE;
    loop {
        std::thread::sleep(pause);
        if !lease.holds() {
            return;
        }
        let asked = Instant::now();
        pause = ttl / RENEWALS_PER_LEASE;
        match database.renew(lease.epoch, ttl) {
            Ok(true) => lease.set_end(asked + ttl - ttl / CLOCK_MARGIN_DIVISOR),
            Ok(false) => lease.set_end(asked),
            Err(error) => {
                tracing::debug!("cannot renew the lease: {error}");
                pause = ttl / CLAIMS_PER_LEASE;
            }
        }
    }
}
