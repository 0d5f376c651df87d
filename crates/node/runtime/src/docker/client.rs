//! Reaching the engine: its address, the API level, and what its failures mean.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use stowline_model::platform::OsType;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Engine, Error, sys};

/// Requests use this level unless the engine has dropped it.
const OLDEST_API: (u32, u32) = (1, 41);
const FIND_TIMEOUT: Duration = Duration::from_secs(5);
/// The time limit of calls that the engine answers from memory, or nearly.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Each call has a limit of its own, so bollard's is put out of the way.
const NO_TIMEOUT_SECONDS: u64 = 365 * 24 * 3600;

/// The kind of address that an engine on the same machine has.
const LOCAL_SCHEME: &str = if cfg!(windows) { "npipe" } else { "unix" };

pub(crate) struct Client {
    address: String,
    /// The node's operating system.
    os: OsType,
    found: Mutex<Result<Connection, String>>,
    /// The engine has refused the API level, as it may after an upgrade or a change of its settings.
    level_is_refused: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) engine: Engine,
    pub(super) api: bollard::Docker,
    /// Whether a container port may be given a range of host ports, from which the engine takes a free one.
    pub(super) takes_port_choices: bool,
    /// The start of each request's path, such as `/v1.41`.
    prefix: String,
}

impl Client {
    pub(super) fn new(docker_host: Option<&str>, os: OsType) -> Self {
        let address = docker_host.filter(|host| !host.is_empty()).unwrap_or(match os {
            OsType::Linux => "unix:///var/run/docker.sock",
            OsType::Windows => "npipe:////./pipe/docker_engine",
        });
        Self {
            address: address.to_owned(),
            os,
            found: Mutex::new(Err(String::new())),
            level_is_refused: AtomicBool::new(false),
        }
    }

    pub(super) fn is_local(&self) -> bool {
        self.address.starts_with(LOCAL_SCHEME)
    }

    #[cfg(target_os = "linux")]
    pub(super) fn socket(&self) -> Option<&str> {
        self.address.strip_prefix("unix://")
    }

    pub(crate) fn engine(&self) -> Result<Engine, String> {
        self.found.lock().as_ref().map(|connection| connection.engine.clone()).map_err(Clone::clone)
    }

    pub(crate) async fn find(&self) -> Result<Connection, String> {
        let found = tokio::time::timeout(FIND_TIMEOUT, self.negotiate()).await;
        let found = found.unwrap_or_else(|_| Err(self.absent("no answer in 5s")));
        self.found.lock().clone_from(&found);
        self.level_is_refused.store(false, Ordering::Relaxed);
        found
    }

    pub(super) async fn connection(&self) -> Result<Connection, Error> {
        let found = self.found.lock().clone();
        match found {
            Ok(connection) if !self.level_is_refused.load(Ordering::Relaxed) => Ok(connection),
            _ => self.find().await.map_err(Error::Unreachable),
        }
    }

    async fn negotiate(&self) -> Result<Connection, String> {
        let (address, level) = (&self.address, bollard::API_DEFAULT_VERSION);
        let api = match address.split_once("://") {
            #[cfg(unix)]
            Some((LOCAL_SCHEME, _)) => {
                bollard::Docker::connect_with_socket(address, NO_TIMEOUT_SECONDS, level)
            }
            // The call above first asks whether the path exists, and a pipe may answer that it does not.
            #[cfg(windows)]
            Some((LOCAL_SCHEME, _)) => {
                bollard::Docker::connect_with_named_pipe(address, NO_TIMEOUT_SECONDS, level)
            }
            Some(("tcp", _)) => bollard::Docker::connect_with_http(address, NO_TIMEOUT_SECONDS, level),
            _ => {
                return Err(format!(
                    "cannot use the Docker address {address}; set DOCKER_HOST to {LOCAL_SCHEME}://PATH or \
                     tcp://HOST:PORT"
                ));
            }
        };
        let api = api.map_err(|error| self.absent(&root_cause(&error)))?;
        let reply = api.version().await.map_err(|error| self.absent(&root_cause(&error)))?;
        let version = reply.version.unwrap_or_default();
        let newest = reply.api_version.as_deref().and_then(api_level).unwrap_or_default();
        if newest < OLDEST_API {
            return Err(format!(
                "Docker {version} at {address} is too old; install 20.10 or later, which has API 1.41"
            ));
        }
        let (major, minor) =
            reply.min_api_version.as_deref().and_then(api_level).unwrap_or_default().max(OLDEST_API);
        let prefix = format!("/v{major}.{minor}");
        let os = if reply.os.as_deref() == Some("windows") { OsType::Windows } else { OsType::Linux };
        // Tasks are placed by the node's system, so every image that came here would be the wrong kind.
        if os != self.os {
            let (theirs, ours) = (os.as_str(), self.os.as_str());
            return Err(format!(
                "Docker at {address} runs {theirs} containers, and this is a {ours} node; switch it to {ours} \
                 containers, or set DOCKER_HOST to an engine that runs them"
            ));
        }
        let api = with_prefix(api, prefix.clone());
        let is_podman = reply.components.iter().flatten().any(|component| component.name.contains("Podman"));
        let takes_port_choices = os == OsType::Linux && !is_podman;
        Ok(Connection { engine: Engine { version, api: newest, os }, api, takes_port_choices, prefix })
    }

    fn absent(&self, cause: &str) -> String {
        let advice = if cause.contains("ermission denied") {
            "add this user to the group that owns the socket"
        } else if cause.contains("(os error 5)") && self.os == OsType::Windows {
            "run as an administrator, or add this user to the group that Docker allows"
        } else {
            "start Docker, or set DOCKER_HOST to where it listens"
        };
        format!("no Docker engine answers at {} ({cause}); {advice}", self.address)
    }

    pub(super) fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable(self.absent(&root_cause(cause)))
    }

    pub(super) fn error(&self, error: ApiError) -> Error {
        match error {
            // A proxy in front of the engine answers so while the engine is down.
            ApiError::DockerResponseServerError { status_code: 502..=504, .. } => self.unreachable(&error),
            // The call had no effect, and its repeat negotiates the level again.
            ApiError::DockerResponseServerError { status_code: 400, message }
                if message.starts_with("client version") =>
            {
                self.level_is_refused.store(true, Ordering::Relaxed);
                Error::Unreachable(one_line(&message))
            }
            ApiError::DockerResponseServerError { status_code, message } => refusal(status_code, &message),
            ApiError::DockerStreamError { error } => Error::Refused(one_line(&error)),
            ApiError::HyperLegacyError { .. }
            | ApiError::HyperResponseError { .. }
            | ApiError::IOError { .. }
            | ApiError::RequestTimeoutError
            | ApiError::SocketNotFoundError(_) => self.unreachable(&error),
            other => Error::Refused(one_line(&other.to_string())),
        }
    }

    /// Makes a call that should be quick. A 404 is `Missing`.
    pub(super) async fn call<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, Error> {
        match tokio::time::timeout(CALL_TIMEOUT, call).await {
            Ok(Err(error)) if status(&error) == Some(404) => Err(Error::Missing),
            Ok(result) => result.map_err(|error| self.error(error)),
            Err(elapsed) => Err(self.unreachable(&elapsed)),
        }
    }

    /// Sends a GET, and leaves the body of the reply undecoded.
    pub(super) async fn get(&self, path: &str) -> Result<Incoming, Error> {
        Ok(self.request(http::Request::builder(), path).await?.into_body())
    }

    /// Sends a POST, after which the connection carries a stream.
    pub(super) async fn upgrade(&self, path: &str) -> Result<Upgraded, Error> {
        let request = http::Request::builder().method(http::Method::POST);
        let request =
            request.header(http::header::CONNECTION, "Upgrade").header(http::header::UPGRADE, "tcp");
        let upgrade = hyper::upgrade::on(self.request(request, path).await?).await;
        upgrade.map_err(|error| Error::Refused(format!("Docker did not open a stream: {error}")))
    }

    async fn request(
        &self,
        request: http::request::Builder,
        path: &str,
    ) -> Result<http::Response<Incoming>, Error> {
        let uri = self.connection().await?.prefix + path;
        let request = request.uri(uri).header(http::header::HOST, "docker").body(Empty::new());
        let request = request.map_err(|error| Error::Refused(error.to_string()))?;
        let response = async {
            match self.address.split_once("://") {
                Some((LOCAL_SCHEME, path)) => send(sys::connect_to_engine(path).await?, request).await,
                other => {
                    let host = other.map_or("", |(_, host)| host.trim_end_matches('/'));
                    send(tokio::net::TcpStream::connect(host).await?, request).await
                }
            }
        };
        let response = response.await.map_err(|error| self.unreachable(&error))?;
        match response.status().as_u16() {
            101 | 200 => Ok(response),
            404 => Err(Error::Missing),
            status_code => {
                let body = http_body_util::Limited::new(response.into_body(), 64 << 10).collect().await;
                let body = body.map(|body| body.to_bytes()).unwrap_or_default();
                let reply: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let message = reply["message"].as_str().unwrap_or_default().to_owned();
                Err(self.error(ApiError::DockerResponseServerError { status_code, message }))
            }
        }
    }
}

async fn send(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: http::Request<Empty<Bytes>>,
) -> std::io::Result<http::Response<Incoming>> {
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    };
    exchange.await.map_err(std::io::Error::other)
}

/// bollard leaves the level out of its paths, and an engine then takes them to mean its newest.
fn with_prefix(api: bollard::Docker, prefix: String) -> bollard::Docker {
    api.with_request_modifier(move |mut request| {
        let mut parts = request.uri().clone().into_parts();
        let path = parts.path_and_query.as_ref().map_or("", |path| path.as_str());
        if !path.starts_with("/v1.") {
            parts.path_and_query = format!("{prefix}{path}").parse().ok();
            if let Ok(uri) = http::Uri::from_parts(parts) {
                *request.uri_mut() = uri;
            }
        }
        // bollard writes a login in standard Base64, and the engine ignores one that is not URL-safe.
        if let Some(login) = request.headers_mut().get_mut("x-registry-auth")
            && let Ok(safe) = login.to_str().unwrap_or_default().replace('+', "-").replace('/', "_").parse()
        {
            *login = safe;
        }
        request
    })
}

fn api_level(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

pub(super) fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Turns `Missing` into `None`.
pub(super) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Missing) => Ok(None),
        other => other.map(Some),
    }
}

fn refusal(status: u16, message: &str) -> Error {
    match one_line(message) {
        message if message.is_empty() => Error::Refused(format!("Docker refused with status {status}")),
        message => Error::Refused(message),
    }
}

/// runc ends its messages with the name of an error class that it does not know.
fn one_line(message: &str) -> String {
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    line.strip_suffix(": unknown").unwrap_or(&line).to_owned()
}

fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    match error.downcast_ref() {
        Some(ApiError::SocketNotFoundError(_)) => "there is no such socket".to_owned(),
        _ => one_line(&error.to_string()).chars().take(200).collect(),
    }
}
