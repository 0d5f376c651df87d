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
use stowline_gateway::{ApiError, ColdRows, Leader};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::secrets::{Delivery, Login, Purpose, Values};
use stowline_model::spec::ContainerSpec;
use stowline_wire::Arn;

use crate::manager::reference::Reference;
use crate::manager::{Secret, SecretVersion, former};
use crate::parameters::{self, ParameterVersion};
use crate::run_secrets::{RunSecrets, RunValue};
use crate::value_from::{SECRET_AS_PARAMETER, SecretSelector, ValueFrom};

const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// The values of one container may total this much, which is about as much environment as Linux allows a program.
const MAX_VALUE_BYTES: usize = 2 << 20;

pub(crate) async fn serve(
    State(leader): State<Arc<Leader>>,
    Node(node): Node,
    Path((task, container, purpose)): Path<(TaskId, usize, Purpose)>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let delivery = match gather(&leader, node, task, container, purpose).await {
        Ok(values) => Delivery::Given(values),
        Err(DeliveryError::Refused(reason)) => Delivery::Refused { reason },
        Err(DeliveryError::Unavailable) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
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

enum DeliveryError {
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
) -> Result<Values, DeliveryError> {
    let spec = leader.engine.view(|control, _| {
        let live = control.task(task).filter(|live| live.task.instance == node && live.task.stop.is_none());
        live.map(|live| Arc::clone(&live.launch.spec))
    });
    let spec = spec.await.map_err(|_| DeliveryError::Unavailable)?;
    let unwanted =
        || DeliveryError::Refused("the server does not want this container on this node".to_owned());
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

fn refusal(container: &ContainerSpec, what: &str, problem: &str) -> DeliveryError {
    DeliveryError::Refused(format!("{what} of container {}: {problem}", container.name))
}

async fn settings(leader: &Leader, container: &ContainerSpec) -> Result<Values, DeliveryError> {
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

async fn login(leader: &Leader, container: &ContainerSpec) -> Result<Option<Login>, DeliveryError> {
    let Some(source) = container.repository_credentials.as_deref() else { return Ok(None) };
    let refuse = |problem: String| refusal(container, "repositoryCredentials", &problem);
    // On ECS a bare name here is a secret's, unlike in `valueFrom`. A parameter stands in only if there is none.
    let is_secret = leader.engine.view(|control, _| {
        let is_parameter = || {
            source.starts_with('/')
                || ParameterVersion::look_up(control, source, &mut ColdRows::default()).is_ok()
        };
        let exists = || Secret::by_ending(control, source, true).is_some();
        !Arn::is_meant(source) && (exists() || !is_parameter())
    });
    let prefix =
        if is_secret.await.map_err(|_| DeliveryError::Unavailable)? { SECRET_AS_PARAMETER } else { "" };
    let text = resolve(leader, &format!("{prefix}{source}")).await?.map_err(refuse)?;
    let mark = if text.starts_with('\u{feff}') { ", with no byte-order mark" } else { "" };
    let malformed =
        |_| refuse(format!(r#"{source} must hold JSON such as {{"username":"…","password":"…"}}{mark}."#));
    serde_json::from_str(&text).map(Some).map_err(malformed)
}

enum StoredValue<'a> {
    Parameter(ParameterVersion),
    Secret(SecretVersion, Option<&'a str>),
}

/// Returns the value, or sentences on why there is none. Each value takes a step of its own, to keep the lock
/// short.
async fn resolve(leader: &Leader, source: &str) -> Result<Result<String, String>, DeliveryError> {
    let viewed =
        leader.view_with_cold_rows(|control, cold_rows| Ok(look_up(control, source, cold_rows))).await;
    let (found, cold_rows) = viewed.map_err(|_| DeliveryError::Unavailable)?;
    let found = match (found, leader.state::<RunSecrets>().find(source)) {
        (_, Some(RunValue::Value(value))) => return Ok(Ok(value)),
        (Err(_), Some(RunValue::Awaited)) => return Err(DeliveryError::Unavailable),
        (Err(_), Some(RunValue::Gone)) => {
            return Ok(Err("The `stowline run` that gave its value has ended.".to_owned()));
        }
        (found, _) => found,
    };
    let value = found.and_then(|sealed| match sealed {
        StoredValue::Parameter(found) => found.value(leader, &cold_rows),
        StoredValue::Secret(found, _) if found.is_binary() => Err(ApiError::client(format!(
            "The secret {} is binary; store it as a SecretString.",
            found.name()
        ))),
        StoredValue::Secret(found, None) => found.value(leader, &cold_rows),
        StoredValue::Secret(found, Some(key)) => member(found.name(), &found.value(leader, &cold_rows)?, key),
    });
    Ok(value.map_err(|error| error.body.message))
}

fn look_up<'a>(
    control: &Control,
    source: &'a str,
    cold_rows: &mut ColdRows,
) -> Result<StoredValue<'a>, ApiError> {
    match ValueFrom::parse(source).map_err(|problem| ApiError::client(format!("{source:?} {problem}.")))? {
        ValueFrom::Parameter(reference) => match ParameterVersion::look_up(control, reference, cold_rows) {
            Err(error) if error.body.kind == parameters::NOT_FOUND => {
                let name = parameters::split(reference).0;
                if Secret::named(control, name).is_some() {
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
            found => found.map(StoredValue::Parameter),
        },
        ValueFrom::Secret(SecretSelector { name, key, stage, version }) => Ok(StoredValue::Secret(
            secret(control, source.trim(), name)?.version(stage, version, cold_rows)?,
            key,
        )),
        ValueFrom::Reference(text) => {
            let reference = Reference::new(text);
            let secret = secret(control, reference.id, reference.ending())?;
            Ok(StoredValue::Secret(reference.version(secret, cold_rows)?, None))
        }
    }
}

fn secret(control: &Control, source: &str, ending: &str) -> Result<Arc<Secret>, ApiError> {
    if let Some(secret) = Secret::by_ending(control, ending, true) {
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
