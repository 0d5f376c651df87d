//! Carries out one lifecycle action on a runtime, and turns what happens into outcomes.
//!
//! An engine that does not answer is a passing fault. Only a pull or a create gives up on it, since
//! until then nothing can be running.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use stowline_lifecycle::{Action, Exit, Failure, Found, Image, Operation, Outcome, Started, Verdict};
use stowline_model::observation::Fault;
use stowline_runtime::{Context, Error, Runtime, State};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use super::task::Command;
use super::turns::Turns;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// For calls that a sound engine answers at once.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const SHORTEST_PROGRESS_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PROGRESS_PAUSE: Duration = Duration::from_secs(10);
const DISCARD_PAUSE: Duration = Duration::from_secs(5);

/// One container and the runtime that has it.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) context: Context,
}

pub(super) struct Job {
    pub(super) action: Action,
    pub(super) target: Target,
    pub(super) given: super::secrets::Given,
    pub(super) shared: Arc<Shared>,
    pub(super) task: mpsc::UnboundedSender<Command>,
}

impl Job {
    pub(super) async fn run(self) {
        let Target { runtime, context } = &self.target;
        let outcome = match self.action.operation {
            Operation::Pull => self.pull().await.unwrap_or_else(Outcome::PullFailed),
            Operation::Create => self.create().await.unwrap_or_else(Outcome::CreateFailed),
            Operation::Start => self.start().await,
            Operation::Inspect => self.inspect().await,
            Operation::Probe { number } => Outcome::Probed { number, verdict: self.probe().await },
            Operation::Signal => {
                super::firelens::before_signal(&self.shared, context).await;
                // The kill that follows deals with a refusal.
                let _ = patiently(|| promptly(runtime.signal(context))).await;
                Outcome::Signalled
            }
            Operation::Kill => {
                let result = patiently(|| promptly(runtime.kill(context))).await;
                Outcome::Killed { problem: result.err().map(|error| error.to_string()) }
            }
            Operation::Discard => self.discard().await,
            Operation::CancelPull => return,
        };
        let running = matches!(outcome, Outcome::Started(_) | Outcome::Inspected(Found::Running(_)));
        self.answer(outcome);
        if running {
            tokio::select! {
                end = self.wait() => self.answer(end),
                never = self.tell_oom_kill() => match never {},
                never = runtime.keep_capturing(context) => match never {},
            }
        }
    }

    fn answer(&self, mut outcome: Outcome) {
        self.given.conceal(&self.target.context, &mut outcome);
        let _ = self.task.send(Command::Handle(self.action.answer(outcome)));
    }

    async fn pull(&self) -> Result<Outcome, Failure> {
        let (runtime, behavior) = (&self.target.runtime, self.shared.config.pull_behavior);
        let context = self.shared.secrets.for_pull(&self.target.context).await.map_err(secret_failure)?;
        let image = tokio::select! {
            image = self.briefly(|| runtime.ensure_image(&context, behavior)) => image,
            never = self.tell_progress(&context) => match never {},
        };
        let image = image.map_err(|error| Failure {
            reason: format!("CannotPullContainerError: {error}"),
            fault: error.pull_fault(),
        })?;
        Ok(Outcome::Pulled(Image { id: image.id, digest: image.digest }))
    }

    /// Each change costs a commit here and one on the server, so the pauses grow with the pull.
    async fn tell_progress(&self, context: &Context) -> Infallible {
        let began = Instant::now();
        loop {
            sleep((began.elapsed() / 3).clamp(SHORTEST_PROGRESS_PAUSE, LONGEST_PROGRESS_PAUSE)).await;
            if let Some(progress) = self.target.runtime.pull_progress(context) {
                self.answer(Outcome::Pulling { progress: progress.reason() });
            }
        }
    }

    async fn create(&self) -> Result<Outcome, Failure> {
        let runtime = &self.target.runtime;
        let mut context =
            self.shared.secrets.for_create(&self.target.context).await.map_err(secret_failure)?;
        let failed = |error| failure("Create", "created", &error);
        let variables = self.briefly(|| self.shared.metadata.variables(&**runtime, &context)).await;
        context.injected.environment.extend(variables.map_err(failed)?);
        self.given.note(&context);
        let id = self
            .briefly(|| self.in_turn(&self.shared.creates, runtime.create(&context)))
            .await
            .map_err(failed)?;
        if let Some(network) = self.briefly(|| runtime.sandbox().network(&context)).await.map_err(failed)? {
            let _ = self.task.send(Command::Attach(network));
        }
        Ok(Outcome::Created { runtime: runtime.kind(), id })
    }

    async fn start(&self) -> Outcome {
        if self.shared.is_unconfirmed {
            self.shared.is_sole_agent.cancelled().await;
        }
        if let Some(guard) = &self.shared.guard
            && let Err(error) = guard.ensure().await
        {
            let reason = format!("CannotStartContainerError: {error}");
            return Outcome::StartFailed(Failure { reason, fault: Some(Fault::Node) });
        }
        let Target { runtime, context } = &self.target;
        if runtime.has_forgotten(context)
            && let Err(failure) = self.create().await
        {
            return Outcome::StartFailed(failure);
        }
        let call = if self.action.run == 0 { runtime.start(context) } else { runtime.restart(context) };
        match self.in_turn(&self.shared.starts, call).await {
            Ok(started) => Outcome::Started(Started { bindings: started.bindings }),
            Err(Error::Unreachable(_)) => {
                sleep(RETRY_PAUSE).await;
                Outcome::InDoubt
            }
            Err(error @ Error::TimedOut(_)) => Outcome::Lost(failure("Start", "started", &error)),
            Err(error) => Outcome::StartFailed(failure("Start", "started", &error)),
        }
    }

    async fn inspect(&self) -> Outcome {
        let Target { runtime, context } = &self.target;
        Outcome::Inspected(match self.insist(|| promptly(runtime.inspect(context))).await {
            Ok(State::Missing) | Err(Error::Missing) => Found::Missing,
            Ok(State::Created { .. }) => Found::NeverStarted,
            Ok(State::Running { started, .. }) => Found::Running(Started { bindings: started.bindings }),
            Ok(State::Exited { exit: found, .. }) => Found::Exited(exit(found)),
            Err(error) => return lost(&error),
        })
    }

    async fn wait(&self) -> Outcome {
        let Target { runtime, context } = &self.target;
        match self.insist(|| runtime.wait(context)).await {
            Ok(found) => Outcome::Exited(exit(found)),
            Err(Error::Missing) => Outcome::Exited(Exit::default()),
            Err(error) => lost(&error),
        }
    }

    async fn tell_oom_kill(&self) -> Infallible {
        let at = self.target.runtime.wait_for_oom_kill(&self.target.context).await;
        self.answer(Outcome::OutOfMemory { at });
        std::future::pending().await
    }

    async fn probe(&self) -> Verdict {
        let Target { runtime, context } = &self.target;
        let container = context.spec.containers.get(context.index);
        let Some(check) = container.and_then(|it| it.health_check.as_ref()) else { return Verdict::Unknown };
        let _permit = self.shared.probes.acquire().await;
        let limit = Duration::from_secs(check.timeout_seconds.into());
        let Ok(Ok(probe)) =
            timeout(limit + CALL_TIMEOUT, runtime.probe(context, &check.command, limit)).await
        else {
            return Verdict::Unknown;
        };
        let output = match (probe.exit_code, probe.output.trim()) {
            (Some(0), _) => return Verdict::Passed,
            (Some(code), "") => format!("exit code {code}"),
            (Some(_), output) => output.to_owned(),
            (None, _) => format!("Health check exceeded timeout ({}s)", check.timeout_seconds),
        };
        Verdict::Failed { output }
    }

    async fn discard(&self) -> Outcome {
        let Target { runtime, context } = &self.target;
        while promptly(runtime.discard(context)).await.is_err() {
            sleep(DISCARD_PAUSE).await;
        }
        Outcome::Discarded
    }

    async fn in_turn<T>(&self, turns: &Turns, call: impl Future<Output = T>) -> T {
        if self.target.runtime.capabilities().uses_engine { turns.take(call).await } else { call.await }
    }

    /// Repeats a call while the engine is away, for as long as a create may take.
    async fn briefly<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.repeat(call, |error| matches!(error, Error::Unreachable(_))).await
    }

    /// Repeats a question while the engine is away, and for a while when it answers with an error.
    async fn insist<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.repeat(|| patiently(&call), |error| *error != Error::Missing).await
    }

    async fn repeat<T, F>(&self, call: impl Fn() -> F, passing: fn(&Error) -> bool) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut first_failure = None;
        loop {
            let result = call().await;
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
            if !result.as_ref().is_err_and(passing) || failing_for >= self.shared.config.limits.create_timeout
            {
                return result;
            }
            drop(result);
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Repeats a call for as long as the engine is away.
pub(super) async fn patiently<T, F>(call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        match call().await {
            Err(Error::Unreachable(_)) => {}
            result => return result,
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// An engine that hangs counts as one that is away.
pub(super) async fn promptly<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let silent = || Error::Unreachable(format!("no answer within {} s", CALL_TIMEOUT.as_secs()));
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(silent()))
}

fn failure(verb: &str, state: &str, error: &Error) -> Failure {
    let reason = match error {
        Error::TimedOut(_) => format!("DockerTimeoutError: Could not transition to {state}; {error}"),
        _ => format!("Cannot{verb}ContainerError: {error}"),
    };
    Failure { reason, fault: error.start_fault() }
}

fn lost(error: &Error) -> Outcome {
    Outcome::Lost(failure("Inspect", "inspecting", error))
}

/// A server that refuses a secret would refuse it to any node. One that is away says nothing of the task.
fn secret_failure(reason: String) -> Failure {
    Failure { fault: (!reason.contains("the server was away")).then_some(Fault::Task), reason }
}

fn exit(exit: stowline_runtime::Exit) -> Exit {
    Exit { code: exit.code, out_of_memory: exit.out_of_memory, at: Some(exit.at) }
}
