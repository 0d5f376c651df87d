//! Fetches a container's secrets from the server at the moment that they are needed. They stay only in
//! memory, so that they can be removed from what the runtime says about the container.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use stowline_lifecycle::Outcome;
use stowline_model::id::TaskId;
use stowline_model::secrets::{self, Delivery, Purpose, Values};
use stowline_model::spec::ContainerSpec;
use stowline_runtime::{Concealer, Context};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::link::Caller;

/// Long enough for a server to restart, or for another to take the lead.
const PATIENCE: Duration = Duration::from_secs(180);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The server's words follow it, and they quote no value.
const FETCH_ERROR: &str = "ResourceInitializationError";
/// A task that is forgotten is only checked again.
const MAX_REMEMBERED_TASKS: usize = 1024;

pub(super) struct Secrets {
    caller: Caller,
    patience: Duration,
    /// The latest tasks whose secrets were all there.
    checked: Mutex<VecDeque<TaskId>>,
}

fn has_secret_log_options(container: &ContainerSpec) -> bool {
    container.log.as_ref().is_some_and(|log| !log.secret_options.is_empty())
}

fn needs_values(container: &ContainerSpec) -> bool {
    !container.secrets.is_empty() || has_secret_log_options(container)
}

fn needs_login(container: &ContainerSpec) -> bool {
    container.repository_credentials.is_some()
}

fn own(context: &Context, test: fn(&ContainerSpec) -> bool) -> bool {
    context.spec.containers.get(context.index).is_some_and(test)
}

/// What this agent created each of a task's containers with. The server's values may have changed since.
#[derive(Clone, Default)]
pub(super) struct Given(Arc<parking_lot::Mutex<BTreeMap<usize, Concealer>>>);

impl Given {
    pub(super) fn note(&self, context: &Context) {
        self.0.lock().insert(context.index, Concealer::of(&context.injected));
    }

    /// Every outcome passes through here before it is journalled, logged or reported. A pull's words have lost
    /// their login already.
    pub(super) fn conceal(&self, context: &Context, outcome: &mut Outcome) {
        let is_start = matches!(outcome, Outcome::StartFailed(_));
        let (text, kind_length) = match outcome {
            Outcome::CreateFailed(failure) | Outcome::StartFailed(failure) | Outcome::Lost(failure) => {
                let length = failure.reason.find(": ").map_or(0, |at| at + 2);
                (&mut failure.reason, length)
            }
            Outcome::Killed { problem: Some(problem) } => (problem, 0),
            _ => return,
        };
        let (kind, words) = text.split_at(kind_length);
        *text = match self.0.lock().get(&context.index) {
            _ if kind.starts_with(FETCH_ERROR) => return,
            Some(concealer) => format!("{kind}{}", concealer.conceal(words)),
            None if is_start && own(context, needs_values) => {
                format!(
                    "{kind}the cause is left out, as it may quote a secret; see `docker inspect` on the node"
                )
            }
            None => return,
        };
    }
}

impl Secrets {
    pub(super) fn new(caller: Caller) -> Self {
        Self { caller, patience: PATIENCE, checked: Mutex::default() }
    }

    /// The context with its registry login. An error is the container's whole reason.
    ///
    /// A pull is every container's first step, so none starts if any secret of the task is missing.
    pub(super) async fn for_pull(&self, context: &Context) -> Result<Context, String> {
        let has_secrets = context.spec.containers.iter().any(|it| needs_values(it) || needs_login(it));
        if has_secrets && !self.checked.lock().await.contains(&context.task) {
            self.fetch(context, Purpose::Check).await?;
            let mut checked = self.checked.lock().await;
            checked.push_front(context.task);
            checked.truncate(MAX_REMEMBERED_TASKS);
        }
        let mut context = context.clone();
        if own(&context, needs_login) {
            context.injected.login = self.fetch(&context, Purpose::Pull).await?.login;
        }
        Ok(context)
    }

    /// The context with its secret variables and log options.
    pub(super) async fn for_create(&self, context: &Context) -> Result<Context, String> {
        let mut context = context.clone();
        if own(&context, needs_values) {
            let values = self.fetch(&context, Purpose::Create).await?;
            context.injected.environment.extend(values.environment);
            context.injected.log_options.extend(values.log_options);
        }
        Ok(context)
    }

    async fn fetch(&self, context: &Context, purpose: Purpose) -> Result<Values, String> {
        let path = secrets::path(context.task, context.index, purpose);
        let (since, mut pause) = (Instant::now(), SHORTEST_PAUSE);
        let problem = loop {
            let silent = |_| Err("it did not answer".to_owned());
            match timeout(ATTEMPT_TIMEOUT, self.ask(&path)).await.unwrap_or_else(silent) {
                Ok(Delivery::Given(values)) => return Ok(values),
                Ok(Delivery::Refused { reason }) => break reason,
                Err(fault) if since.elapsed() >= self.patience => {
                    break format!("the server was away for {} s: {fault}", self.patience.as_secs());
                }
                Err(fault) => {
                    tracing::debug!("asking again for the secrets of task {}: {fault}", context.task)
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        };
        Err(format!("{FETCH_ERROR}: unable to pull secrets or registry auth: {problem}"))
    }

    async fn ask(&self, path: &str) -> Result<Delivery, String> {
        let mut socket = self.caller.dial(path).await.map_err(|error| error.to_string())?;
        while let Some(Ok(message)) = socket.next().await {
            if message.is_text() {
                // The parser's own words could quote a value.
                let unreadable = |_| "its answer cannot be read".to_owned();
                return serde_json::from_slice(&message.into_data()).map_err(unreadable);
            }
        }
        Err("it hung up".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use stowline_model::spec::TaskSpec;

    use super::*;
    use crate::link::Endpoint;

    fn context(container: ContainerSpec) -> Context {
        Context {
            task: TaskId::new(1, 1),
            task_arn: String::new(),
            cluster: String::new(),
            region: String::new(),
            spec: Arc::new(TaskSpec { containers: vec![container], ..TaskSpec::default() }),
            index: 0,
            injected: Default::default(),
        }
    }

    #[test]
    fn a_failed_start_quotes_no_value_even_if_an_earlier_agent_created_the_container() {
        let reason = |given: &Given, context: &Context| {
            let said = "CannotStartContainerError: no hunter2".to_owned();
            let mut outcome = Outcome::StartFailed(said.into());
            given.conceal(context, &mut outcome);
            let Outcome::StartFailed(failure) = outcome else { unreachable!() };
            failure.reason
        };
        let given = Given::default();
        assert!(reason(&given, &context(ContainerSpec::default())).ends_with("no hunter2"));
        let mut needy =
            context(ContainerSpec { secrets: [("A".into(), "a".into())].into(), ..Default::default() });
        assert!(reason(&given, &needy).starts_with("CannotStartContainerError: the cause is left out"));
        needy.injected.environment.insert("A".into(), "hunter2".into());
        given.note(&needy);
        assert_eq!(reason(&given, &needy), "CannotStartContainerError: no <A>");
    }

    #[tokio::test]
    async fn a_server_that_stays_away_fails_only_what_needs_a_secret() {
        let url = format!("http://127.0.0.1:{}", stowline_testkit::free_port());
        let caller =
            Caller { endpoint: Endpoint::for_new_node(&url, None, None).unwrap(), key: "key".to_owned() };
        let secrets = Secrets { patience: SHORTEST_PAUSE, ..Secrets::new(caller) };
        let plain = context(ContainerSpec::default());
        assert!(secrets.for_pull(&plain).await.is_ok() && secrets.for_create(&plain).await.is_ok());
        let needy = ContainerSpec { secrets: [("A".into(), "a".into())].into(), ..ContainerSpec::default() };
        let reason = secrets.for_pull(&context(needy)).await.unwrap_err();
        assert!(reason.starts_with("ResourceInitializationError") && reason.contains("was away"), "{reason}");
    }
}
