//! Gives a node the secrets of a task that it is to run. The node names only the task and the container;
//! which secrets that means is read from the server's own record of the task.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::Message;
use axum::extract::{Path, State, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use stowline_control::Control;
use stowline_definition::secret::NoMember;
use stowline_gateway::node::{self, Node};
use stowline_gateway::{ApiError, Leader};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::secrets::{Delivery, Login, Purpose, Values};
use stowline_model::spec::ContainerSpec;
use stowline_wire::Arn;

use crate::held::{Held, HeldSecrets};
use crate::manager::reference::Reference;
use crate::manager::{self, Secret, former};
use crate::parameters;
use crate::source::{SECRET_AS_PARAMETER, Selection, Source};

const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// For one container. Linux allows a program about this much environment.
const MAX_VALUE_BYTES: usize = 2 << 20;

pub(crate) async fn serve(
    State(leader): State<Arc<Leader>>,
    Node(node): Node,
    Path((task, container, purpose)): Path<(TaskId, usize, Purpose)>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let delivery = match gather(&leader, node, task, container, purpose).await {
        Ok(values) => Delivery::Given(values),
        Err(Failure::Refused(reason)) => Delivery::Refused { reason },
        Err(Failure::Unavailable) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
    };
    let message = Message::text(serde_json::to_string(&delivery).unwrap_or_default());
    node::limited(upgrade).on_upgrade(|mut socket| async move {
        let _ = tokio::time::timeout(SEND_TIMEOUT, async {
            socket.send(message).await?;
            socket.send(Message::Close(None)).await
        })
        .await;
    })
}

enum Failure {
    Refused(String),
    /// The node asks again.
    Unavailable,
}

async fn gather(
    leader: &Leader,
    node: InstanceId,
    task: TaskId,
    index: usize,
    purpose: Purpose,
) -> Result<Values, Failure> {
    let spec = leader.engine.view(|control, _| {
        let live = control.task(task).filter(|live| live.task.instance == node && live.task.stop.is_none());
        live.map(|live| Arc::clone(&live.launch.spec))
    });
    let spec = spec.await.map_err(|_| Failure::Unavailable)?;
    let unwanted = || Failure::Refused("the server does not want this container on this node".to_owned());
    let containers = &spec.as_ref().ok_or_else(unwanted)?.containers;
    let container = containers.get(index).ok_or_else(unwanted)?;
    match purpose {
        Purpose::Pull => Ok(Values { login: login(leader, container).await?, ..Values::default() }),
        Purpose::Create => settings(leader, container).await,
        Purpose::Check => {
            for container in containers {
                login(leader, container).await?;
                settings(leader, container).await?;
            }
            Ok(Values::default())
        }
    }
}

fn refusal(container: &ContainerSpec, what: &str, problem: &str) -> Failure {
    Failure::Refused(format!("{what} of container {}: {problem}", container.name))
}

async fn settings(leader: &Leader, container: &ContainerSpec) -> Result<Values, Failure> {
    let (mut values, mut bytes) = (Values::default(), 0);
    let log_options = container.log.as_ref().map(|log| &log.secret_options);
    for (kind, sources, found) in [
        ("secret", Some(&container.secrets), &mut values.environment),
        ("log option", log_options, &mut values.log_options),
    ] {
        for (name, source) in sources.into_iter().flatten() {
            let refuse = |problem: String| refusal(container, &format!("{kind} {name}"), &problem);
            let value = resolve(leader, source).await?.map_err(refuse)?;
            bytes += value.len();
            if value.contains('\0') {
                return Err(refuse("Its value has a NUL character, which cannot be passed on.".to_owned()));
            } else if bytes > MAX_VALUE_BYTES {
                return Err(refuse(format!(
                    "A container's secrets can total {} MiB.",
                    MAX_VALUE_BYTES >> 20
                )));
            }
            found.insert(name.clone(), value);
        }
    }
    Ok(values)
}

async fn login(leader: &Leader, container: &ContainerSpec) -> Result<Option<Login>, Failure> {
    let Some(source) = container.repository_credentials.as_deref() else { return Ok(None) };
    let refuse = |problem: String| refusal(container, "repositoryCredentials", &problem);
    // On ECS a bare name here is a secret's, unlike in `valueFrom`. A parameter stands in only if there is none.
    let is_secret = leader.engine.view(|control, _| {
        let is_parameter = || source.starts_with('/') || parameters::Found::look_up(control, source).is_ok();
        let exists = || !matches!(Secret::by_ending(control, source, true), Ok(None));
        !Arn::is_meant(source) && (exists() || !is_parameter())
    });
    let prefix = if is_secret.await.map_err(|_| Failure::Unavailable)? { SECRET_AS_PARAMETER } else { "" };
    let text = resolve(leader, &format!("{prefix}{source}")).await?.map_err(refuse)?;
    let mark = if text.starts_with('\u{feff}') { ", with no byte-order mark" } else { "" };
    let misshapen =
        |_| refuse(format!(r#"{source} must hold JSON such as {{"username":"…","password":"…"}}{mark}."#));
    serde_json::from_str(&text).map(Some).map_err(misshapen)
}

enum Sealed<'a> {
    Parameter(parameters::Found),
    Secret(manager::Found, Option<&'a str>),
}

/// The value, or sentences on why there is none. Each takes a step of its own, to keep the lock short.
async fn resolve(leader: &Leader, source: &str) -> Result<Result<String, String>, Failure> {
    let found = leader.engine.view(|control, _| look_up(control, source)).await;
    let found = match (found.map_err(|_| Failure::Unavailable)?, leader.state::<HeldSecrets>().find(source)) {
        (_, Some(Held::Value(value))) => return Ok(Ok(value)),
        (Err(_), Some(Held::Awaited)) => return Err(Failure::Unavailable),
        (Err(_), Some(Held::Gone)) => {
            return Ok(Err("The `stowline run` that gave its value has ended.".to_owned()));
        }
        (found, _) => found,
    };
    let value = found.and_then(|sealed| match sealed {
        Sealed::Parameter(found) => found.value(leader),
        Sealed::Secret(found, _) if found.is_binary() => Err(ApiError::client(format!(
            "The secret {} is binary; store it as a SecretString.",
            found.name()
        ))),
        Sealed::Secret(found, None) => found.value(leader),
        Sealed::Secret(found, Some(key)) => member(found.name(), &found.value(leader)?, key),
    });
    Ok(value.map_err(|error| error.body.message))
}

fn look_up<'a>(control: &Control, source: &'a str) -> Result<Sealed<'a>, ApiError> {
    match Source::parse(source).map_err(|problem| ApiError::client(format!("{source:?} {problem}.")))? {
        Source::Parameter(reference) => match parameters::Found::look_up(control, reference) {
            Err(error) if error.body.kind == parameters::NOT_FOUND => {
                let name = parameters::split(reference).0;
                if Secret::named(control, name)?.is_some() {
                    let advice = "Secrets Manager has a secret of that name; give its ARN in valueFrom.";
                    return Err(ApiError::client(format!("{} {advice}", error.body.message)));
                }
                // A valid name is also safe to paste into a shell.
                let slash = if name.contains('/') && !name.starts_with('/') { "/" } else { "" };
                parameters::check_name(&format!("{slash}{name}"))?;
                let command =
                    format!("aws ssm put-parameter --name {slash}{name} --type SecureString --value VALUE");
                Err(ApiError::client(format!("{} Create it with `{command}`.", error.body.message)))
            }
            found => found.map(Sealed::Parameter),
        },
        Source::Secret(Selection { name, key, stage, version }) => {
            Ok(Sealed::Secret(secret(control, source.trim(), name)?.version(control, stage, version)?, key))
        }
        Source::Reference(text) => {
            let reference = Reference::new(text);
            let secret = secret(control, reference.id, reference.ending())?;
            Ok(Sealed::Secret(reference.version(control, secret)?, None))
        }
    }
}

fn secret(control: &Control, source: &str, ending: &str) -> Result<Secret, ApiError> {
    if let Some(secret) = Secret::by_ending(control, ending, true)? {
        return Ok(secret);
    }
    let advice = former::advice(control, source, ending)?;
    Err(ApiError::client(format!("The secret {ending} does not exist. {advice}")))
}

fn member(name: &str, text: &str, key: &str) -> Result<String, ApiError> {
    let refuse = |problem: &str| {
        let command = format!("aws secretsmanager put-secret-value --secret-id {name} --secret-string JSON");
        ApiError::client(format!("The secret {name} {problem} key {key:?}. Store one with `{command}`."))
    };
    stowline_definition::secret::member(text, key).map_err(|problem| match problem {
        NoMember::NotAnObject => refuse("is not a JSON object, so it has no"),
        NoMember::ByteOrderMark => refuse("begins with a byte-order mark, so it is not JSON and has no"),
        NoMember::Absent => refuse("has no JSON"),
    })
}
