//! Runs the core's [`CommitLoop`], which has the rules, under a lock and with a thread that writes to the store.

mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
pub use stowline_control::commit_loop::Unavailable;
use stowline_control::commit_loop::{CommitLoop, Completion, Decision, Now};
use stowline_control::{Control, Limits, TableType};
use stowline_model::time::Timestamp;
use stowline_store::{Reader, Store};
use stowline_trust::random;
use tokio::sync::{Semaphore, watch};

use self::writer::Writer;
use crate::links::AgentLinks;
use crate::{LocalLease, now};

/// A request waits this long for a reload.
const RELOAD_WAIT: Duration = Duration::from_secs(2);
/// Each read holds a thread and a connection to the database.
const CONCURRENT_READS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] stowline_store::Error),
    #[error(transparent)]
    Load(#[from] stowline_control::LoadError),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}

fn deposed() -> Unavailable {
    Unavailable("it no longer leads".to_owned())
}

fn shutting_down() -> Unavailable {
    Unavailable("it is shutting down".to_owned())
}

/// Stopped tasks and audit entries are kept for these times.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub stopped: Duration,
    pub audit: Duration,
}

/// A batch's outcome is `None` until the batch has been committed or given up.
type Outcome = Option<Result<(), Unavailable>>;

#[derive(Clone, Default)]
struct BatchOutcome(watch::Sender<Outcome>);

impl Completion for BatchOutcome {
    type Waiter = watch::Receiver<Outcome>;

    fn waiter(&self) -> Self::Waiter {
        self.0.subscribe()
    }

    fn complete(&self, outcome: Result<(), Unavailable>) {
        self.0.send_replace(Some(outcome));
    }
}

struct State {
    commit_loop: CommitLoop<BatchOutcome>,
    started_at: Instant,
    /// This says whether the core is in memory, to those who do not hold the lock.
    loaded: watch::Sender<bool>,
}

pub struct Engine {
    state: Mutex<State>,
    work: Condvar,
    reader: Arc<Reader>,
    reads: Semaphore,
    loaded: watch::Receiver<bool>,
    pub lease: LocalLease,
    pub links: AgentLinks,
    /// This changes after every commit, for requests that wait for a change.
    pub commits: watch::Sender<()>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

fn load(store: &Store, tables: &[TableType], limits: &Limits) -> Result<Control, StartError> {
    Ok(Control::load(store.load()?, tables, limits.clone(), u64::from_le_bytes(random::bytes()), now())?)
}

impl State {
    /// Makes one call to the commit loop, and passes on what that has noticed.
    fn step<T>(&mut self, step: impl FnOnce(&mut CommitLoop<BatchOutcome>, Now) -> T) -> T {
        let was_loaded = self.commit_loop.peek().is_ok();
        let result = step(&mut self.commit_loop, Now { date: now(), uptime: self.started_at.elapsed() });
        if let Some(pause) = self.commit_loop.take_noticed_pause() {
            tracing::warn!(
                "the server did not run for {} s, so nodes get time to reconnect",
                pause.as_secs()
            );
        }
        if self.commit_loop.peek().is_ok() != was_loaded {
            self.loaded.send_replace(!was_loaded);
        }
        result
    }
}

impl Engine {
    pub fn start(
        store: Store,
        tables: Vec<TableType>,
        limits: Limits,
        retention: Retention,
        lease: LocalLease,
    ) -> Result<Arc<Self>, StartError> {
        Self::start_with_tick(store, tables, limits, retention, lease, Control::tick)
    }

    fn start_with_tick(
        store: Store,
        tables: Vec<TableType>,
        limits: Limits,
        retention: Retention,
        lease: LocalLease,
        tick: fn(&mut Control, Timestamp),
    ) -> Result<Arc<Self>, StartError> {
        let state = State {
            commit_loop: CommitLoop::new(load(&store, &tables, &limits)?),
            started_at: Instant::now(),
            loaded: watch::Sender::new(true),
        };
        let engine = Arc::new(Self {
            loaded: state.loaded.subscribe(),
            state: Mutex::new(state),
            work: Condvar::new(),
            reader: Arc::new(store.reader()),
            reads: Semaphore::new(CONCURRENT_READS),
            lease,
            links: AgentLinks::default(),
            commits: watch::Sender::default(),
            thread: Mutex::default(),
        });
        let writer = Writer {
            engine: Arc::clone(&engine),
            store,
            tables,
            limits,
            retention,
            tick,
            next_prune: Instant::now(),
        };
        let thread = std::thread::Builder::new().name("store".to_owned()).spawn(|| writer.run());
        *engine.thread.lock() = Some(thread.map_err(StartError::Thread)?);
        Ok(engine)
    }

    /// Decides at once. The future gives the result when all that it rests on is durable, and may be
    /// dropped by a caller that has nothing to tell anyone.
    pub fn decide<T, F>(&self, decide: F) -> impl Future<Output = Result<T, Unavailable>> + use<T, F>
    where
        F: FnOnce(&mut Control, Timestamp) -> T,
    {
        let decided = self.state.lock().step(|commit_loop, now| commit_loop.decide(now, decide));
        if !matches!(&decided, Ok(decision) if !decision.wakes_writer) {
            self.work.notify_one();
        }
        // The lease is checked after the step, so that no other server can have led while it ran.
        let decided = if self.lease.holds() { decided } else { Err(deposed()) };
        async move {
            let Decision { result, mut waiter, .. } = decided?;
            let outcome = waiter.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
            outcome.unwrap_or_else(|| Err(shutting_down())).map(|()| result)
        }
    }

    /// Works like [`Engine::decide`], for a step that only reads. If it panics, nothing can be half changed,
    /// so only this request fails.
    pub fn view<T, F>(&self, look: F) -> impl Future<Output = Result<T, Unavailable>> + use<T, F>
    where
        F: FnOnce(&Control, Timestamp) -> T,
    {
        let seen = self.decide(|control, now| catch_unwind(AssertUnwindSafe(|| look(control, now))).ok());
        async move { seen.await?.ok_or_else(Unavailable::after_panic) }
    }

    /// Looks at memory, which may be ahead of the store, so what it finds must not leave the server.
    pub fn peek<T>(&self, look: impl FnOnce(&Control) -> T) -> Result<T, Unavailable> {
        self.state.lock().commit_loop.peek().map(look)
    }

    /// Waits a little if the state is being loaded again.
    pub async fn reloaded(&self) {
        if !*self.loaded.borrow() {
            let _ = tokio::time::timeout(RELOAD_WAIT, self.loaded.clone().wait_for(|loaded| *loaded)).await;
        }
    }

    /// Reads the store, which holds at least what any finished [`Engine::decide`] saw.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, stowline_store::Error> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (reader, _permit) = (Arc::clone(&self.reader), self.reads.acquire().await);
        let result = tokio::task::spawn_blocking(move || read(&reader)).await;
        result
            .map_err(|error| Unavailable(error.to_string()))?
            .map_err(|error| Unavailable(error.to_string()))
    }

    pub fn is_serving(&self) -> bool {
        *self.loaded.borrow() && self.lease.holds()
    }

    /// Commits what is pending and closes the store.
    pub async fn stop(&self) {
        // The writer may be stuck in a commit for a while, and agents should not wait for that.
        if !self.lease.holds() {
            self.links.close_all();
        }
        self.state.lock().commit_loop.stop();
        self.work.notify_one();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            let _ = tokio::task::spawn_blocking(|| thread.join()).await;
        }
    }
}

#[cfg(test)]
mod tests;
