//! Joins the control core to the store.
//!
//! Callers decide under a lock, one at a time, and then wait for the batch that holds the state they
//! saw. One thread commits batches in order, and the next batch fills while it does. After a failed
//! commit or a panic, memory may be ahead of the disk or half changed, so it is dropped and reloaded.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use stowline_control::{Control, Limits};
use stowline_model::time::Timestamp;
use stowline_store::{Reader, Store};
use stowline_trust::random;
use tokio::sync::{Semaphore, watch};

use crate::links::AgentLinks;
use crate::metrics::COMMITS;
use crate::{LocalLease, now};

const RELOAD_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PANIC_PAUSE: Duration = Duration::from_secs(60);
/// How long a request waits for a reload.
const RELOAD_WAIT: Duration = Duration::from_secs(2);
/// Each holds a thread and a connection to the database.
const CONCURRENT_READS: usize = 8;
const MAX_PRUNE_INTERVAL: Duration = Duration::from_secs(60);
const MIN_PRUNE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("The server cannot use its store ({0}). The request may or may not have taken effect.")]
pub struct Unavailable(String);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] stowline_store::Error),
    #[error("the store is damaged: {0}")]
    Damaged(#[from] stowline_control::Orphan),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}

fn internal_fault() -> Unavailable {
    Unavailable("an internal fault".to_owned())
}

fn deposed() -> Unavailable {
    Unavailable("it no longer leads".to_owned())
}

/// How long what is over is kept.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub stopped: Duration,
    pub audit: Duration,
}

/// `None` until the batch has been committed or given up.
type Outcome = Option<Result<(), Unavailable>>;

/// The panics that have dropped the core with no long calm between them.
#[derive(Default)]
struct Panics {
    count: u32,
    last: Option<Instant>,
}

impl Panics {
    fn note(&mut self) {
        let is_streak =
            self.last.replace(Instant::now()).is_some_and(|at| at.elapsed() < 2 * LONGEST_PANIC_PAUSE);
        self.count = if is_streak { self.count.saturating_add(1) } else { 1 };
    }

    /// How much longer the scheduler rests, since its next tick may well panic again. Requests are served meanwhile.
    fn rest(&self) -> Duration {
        let pause =
            RELOAD_PAUSE.saturating_mul(1 << self.count.saturating_sub(1).min(16)).min(LONGEST_PANIC_PAUSE);
        self.last.map_or(Duration::ZERO, |at| pause.saturating_sub(at.elapsed()))
    }
}

struct State {
    control: Result<Control, Unavailable>,
    /// The batch that is filling.
    open: watch::Sender<Outcome>,
    /// The batch that was last handed to the store.
    taken: watch::Sender<Outcome>,
    stopping: bool,
    panics: Panics,
    /// Whether there is a core.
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
    /// Changes after every commit, for requests that wait for news.
    pub commits: watch::Sender<()>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

fn load(store: &Store, limits: &Limits) -> Result<Control, StartError> {
    Ok(Control::load(store.load()?, limits.clone(), u64::from_le_bytes(random::bytes()), now())?)
}

impl State {
    /// Runs a step on the core. A panic leaves no core.
    fn step<T>(&mut self, step: impl FnOnce(&mut Control) -> T) -> Result<T, Unavailable> {
        let control = self.control.as_mut().map_err(|error| error.clone())?;
        let stepped = catch_unwind(AssertUnwindSafe(|| {
            if let Some(pause) = control.note_awake(now()) {
                tracing::warn!(
                    "the server did not run for {} s, so nodes get time to reconnect",
                    pause.as_secs()
                );
            }
            step(control)
        }));
        stepped.map_err(|_| {
            self.panics.note();
            self.fail(internal_fault().0)
        })
    }

    fn fail(&mut self, cause: String) -> Unavailable {
        let error = Unavailable(cause);
        self.control = Err(error.clone());
        self.loaded.send_replace(false);
        std::mem::take(&mut self.open).send_replace(Some(Err(error.clone())));
        error
    }
}

impl Engine {
    pub fn start(
        store: Store,
        limits: Limits,
        retention: Retention,
        lease: LocalLease,
    ) -> Result<Arc<Self>, StartError> {
        let state = State {
            control: Ok(load(&store, &limits)?),
            open: watch::Sender::default(),
            taken: watch::Sender::new(Some(Ok(()))),
            stopping: false,
            panics: Panics::default(),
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
            limits,
            retention,
            next_prune: Instant::now(),
            failed_at: None,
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
        let mut state = self.state.lock();
        let decided = state.step(|control| {
            let deadline = control.next_deadline();
            let result = decide(control, now());
            (result, control.has_changes(), control.has_batch() || control.next_deadline() != deadline)
        });
        let mut batch =
            if matches!(decided, Ok((_, true, _))) { &state.open } else { &state.taken }.subscribe();
        drop(state);
        if !matches!(decided, Ok((_, _, false))) {
            self.work.notify_one();
        }
        // Checked after the step, so that no other server can have led while it ran.
        let decided = if self.lease.holds() { decided } else { Err(deposed()) };
        async move {
            let (result, ..) = decided?;
            let outcome = batch.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
            outcome.unwrap_or_else(|| Err(Unavailable("it is shutting down".to_owned()))).map(|()| result)
        }
    }

    /// As [`Engine::decide`], for a step that only reads. If it panics, nothing can be half changed, so only this
    /// request fails.
    pub fn view<T, F>(&self, look: F) -> impl Future<Output = Result<T, Unavailable>> + use<T, F>
    where
        F: FnOnce(&Control, Timestamp) -> T,
    {
        let seen = self.decide(|control, now| catch_unwind(AssertUnwindSafe(|| look(control, now))).ok());
        async move { seen.await?.ok_or_else(internal_fault) }
    }

    /// Looks at memory, which may be ahead of the store, so what it finds must not leave the server.
    pub fn peek<T>(&self, look: impl FnOnce(&Control) -> T) -> Result<T, Unavailable> {
        self.state.lock().control.as_ref().map(look).map_err(Clone::clone)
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
        let (reader, _place) = (Arc::clone(&self.reader), self.reads.acquire().await);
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
        self.state.lock().stopping = true;
        self.work.notify_one();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            let _ = tokio::task::spawn_blocking(|| thread.join()).await;
        }
    }
}

struct Writer {
    engine: Arc<Engine>,
    store: Store,
    limits: Limits,
    retention: Retention,
    next_prune: Instant,
    /// When a commit last failed.
    failed_at: Option<Instant>,
}

impl Writer {
    fn run(mut self) {
        let engine = Arc::clone(&self.engine);
        let mut state = engine.state.lock();
        loop {
            if !engine.lease.holds() {
                state.fail(deposed().0);
                break;
            }
            if Instant::now() >= self.next_prune {
                MutexGuard::unlocked(&mut state, || self.prune());
            }
            // Timers would make the same change again at once, and reads would fail with it for ever.
            let rest = self.failed_at.map_or(Duration::ZERO, |at| RELOAD_PAUSE.saturating_sub(at.elapsed()));
            let rest = rest.max(state.panics.rest());
            let next = state.step(|control| {
                if rest.is_zero() {
                    control.tick(now());
                }
                (
                    control.has_batch().then(|| control.take_batch()),
                    control.next_deadline(),
                    control.awake_interval(),
                )
            });
            match next {
                Ok((Some(batch), ..)) => self.commit(&mut state, batch),
                _ if state.stopping => break,
                Ok((None, deadline, longest)) => {
                    let pause = self.next_prune.saturating_duration_since(Instant::now());
                    let pause = deadline.map_or(pause, |at| at.since(now()).min(pause));
                    engine.work.wait_for(&mut state, if rest.is_zero() { pause } else { rest }.min(longest));
                }
                Err(_) => self.reload(&mut state),
            }
        }
        state.fail("it is shutting down".to_owned());
        engine.links.close_all();
    }

    fn commit(&mut self, state: &mut MutexGuard<'_, State>, batch: stowline_control::Batch) {
        let outcome = std::mem::take(&mut state.open);
        state.taken = outcome.clone();
        let committed = MutexGuard::unlocked(state, || {
            if !batch.changes.is_empty() {
                COMMITS.record(&batch.changes, || self.store.commit(&batch.changes))?;
            }
            outcome.send_replace(Some(Ok(())));
            if self.engine.lease.holds() {
                self.engine.links.dispatch(batch.effects);
            }
            self.engine.commits.send_replace(());
            Ok::<_, stowline_store::Error>(())
        });
        if let Err(error) = committed {
            if self
                .failed_at
                .replace(Instant::now())
                .is_none_or(|before| before.elapsed() > 10 * RELOAD_PAUSE)
            {
                tracing::error!("a commit failed, so the state is reloaded: {error}");
            }
            outcome.send_replace(Some(Err(state.fail(error.to_string()))));
        }
    }

    fn reload(&mut self, state: &mut MutexGuard<'_, State>) {
        // Agents dial again, and the new core then tells each the whole truth.
        self.engine.links.close_all();
        if state.panics.count > 1 {
            // A request or an agent's message may be what panics, and those come again at once.
            let pause = state.panics.rest().min(RELOAD_PAUSE);
            self.engine.work.wait_while_for(state, |state| !state.stopping, pause);
        }
        match MutexGuard::unlocked(state, || load(&self.store, &self.limits)) {
            Ok(control) => {
                state.control = Ok(control);
                state.taken = watch::Sender::new(Some(Ok(())));
                state.loaded.send_replace(true);
            }
            Err(error) => {
                tracing::error!("cannot reload the state, and will try again: {error}");
                self.engine.work.wait_while_for(state, |state| !state.stopping, RELOAD_PAUSE);
            }
        }
    }

    fn prune(&mut self) {
        let Retention { stopped, audit } = self.retention;
        let tasks = self.store.prune(now().before(stopped), now());
        let more = tasks.and_then(|more| Ok(more | self.store.prune_audit(now().before(audit))?));
        let more = more.unwrap_or_else(|error| {
            tracing::warn!("cannot delete old tasks: {error}");
            false
        });
        let interval = (stopped.min(audit) / 4).clamp(MIN_PRUNE_INTERVAL, MAX_PRUNE_INTERVAL);
        self.next_prune = Instant::now() + if more { Duration::ZERO } else { interval };
    }
}

#[cfg(test)]
mod tests;
