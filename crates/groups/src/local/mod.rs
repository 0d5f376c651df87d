//! The driver whose machines are containers on this machine's Docker engine.
//!
//! A host runs its user data as a real machine would. It shares this machine's network, so it reaches a
//! server on loopback, and the engine's socket, so its tasks run as containers beside it.

mod image;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bollard::Docker;
use bollard::errors::Error::{self as DockerError, DockerResponseServerError};
use bollard::models::{ContainerCreateBody, ContainerSummaryStateEnum as State, HostConfig};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions, StopContainerOptions, UploadToContainerOptions,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stowline_model::platform::OsType;

use crate::protocol::{Launch, Launched, List, Listed, Machine, Request, Terminate, Terminated};

pub const NAME: &str = "local";

/// The commands that replace the service step, since a host has no systemd. Exit code 78 means that a restart
/// cannot help.
pub(crate) const SERVICE_STEP: &str = "\
(
  while status=0; do
    /usr/local/bin/stowline agent --config /etc/stowline/agent.toml --service || status=$?
    [ $status -ne 78 ] || break
    sleep 1
  done
) </dev/null &";
/// A host's main process. It ends if the user data fails, so that the failure is reported at once.
const BOOT: &str = "bash /user-data || exit; trap exit TERM; while :; do sleep 3600 & wait; done";
const STORE_LABEL: &str = "stowline.host.store";
const GROUP_LABEL: &str = "stowline.host.group";
const TOKEN_LABEL: &str = "stowline.host.client-token";
const SOCKET: &str = "/var/run/docker.sock";
/// The files of the agent's journal, which say which containers on the engine are the host's.
const JOURNAL: [&str; 2] = ["/var/lib/stowline/agent/agent.db", "/var/lib/stowline/agent/agent.db-wal"];
/// A host that is this old and has not started was left by an interrupted launch.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// This limit leaves room for the rest of a host name.
const MAX_GROUP_IN_NAME: usize = 40;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The hosts' image. `None` means one that is built from this machine's files.
    pub image: Option<String>,
}

pub struct Local {
    docker: Docker,
    address: String,
}

/// Turns an error with the given HTTP status into `None`.
fn ignore_status<T>(status: u16, outcome: Result<T, DockerError>) -> Result<Option<T>, DockerError> {
    match outcome {
        Err(DockerResponseServerError { status_code, .. }) if status_code == status => Ok(None),
        other => other.map(Some),
    }
}

fn found<T>(outcome: Result<T, DockerError>) -> Result<Option<T>, DockerError> {
    ignore_status(404, outcome)
}

fn age(created: Option<i64>) -> Duration {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(Duration::from_secs(created.unwrap_or(0).unsigned_abs()))
}

fn header(size: u64, mode: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(mode);
    header
}

impl<Details> Request<Details, Settings> {
    fn labels(&self) -> [(String, String); 2] {
        [(STORE_LABEL.to_owned(), self.store.clone()), (GROUP_LABEL.to_owned(), self.group.clone())]
    }

    fn owns(&self, labels: Option<&HashMap<String, String>>) -> bool {
        labels.is_some_and(|labels| self.labels().iter().all(|(name, value)| labels.get(name) == Some(value)))
    }
}

impl Local {
    pub async fn connect(docker_host: Option<String>) -> Result<Self> {
        let usual =
            if cfg!(windows) { "npipe:////./pipe/docker_engine" } else { &format!("unix://{SOCKET}") };
        let address = docker_host.unwrap_or_else(|| usual.to_owned());
        let docker = async { Docker::connect_with_host(&address)?.negotiate_version().await }.await;
        let docker = docker.with_context(|| format!("no Docker engine answers at {address}"))?;
        Ok(Self { docker, address })
    }

    async fn container(
        &self,
        request: &Request<Launch, Settings>,
        name: &str,
    ) -> Result<ContainerCreateBody> {
        let image = match &request.settings.image {
            Some(name) => image::ensure_pulled(&self.docker, name).await.map(|()| name.clone())?,
            None => image::ensure_built(&self.docker).await?,
        };
        let (env, binds) = match self.address.split_once("://") {
            Some(("tcp", _)) => (Some(vec![format!("DOCKER_HOST={}", self.address)]), None),
            Some(("unix", path)) if cfg!(target_os = "linux") => {
                (None, Some(vec![format!("{path}:{SOCKET}")]))
            }
            // The engine is in a virtual machine, where its socket has the usual path.
            _ => (None, Some(vec![format!("{SOCKET}:{SOCKET}")])),
        };
        let token = (TOKEN_LABEL.to_owned(), request.details.client_token.clone());
        Ok(ContainerCreateBody {
            image: Some(image),
            hostname: Some(name.to_owned()),
            user: Some("0".to_owned()),
            entrypoint: Some(["bash", "-c", BOOT].map(str::to_owned).into()),
            env,
            labels: Some(request.labels().into_iter().chain([token]).collect()),
            host_config: Some(HostConfig {
                network_mode: Some("host".to_owned()),
                binds,
                ..Default::default()
            }),
            ..Default::default()
        })
    }

    pub async fn launch(&self, request: &Request<Launch, Settings>) -> Result<Launched> {
        let Request { store, group, details: Launch { client_token, user_data, node }, .. } = request;
        ensure!(node.os == OsType::Linux, "the local driver starts only Linux hosts");
        // The engine gives a name to one container only, which is what makes a launch idempotent.
        let digest = Sha256::digest([store, group, client_token].map(String::as_str).join("\n"));
        let short: String = group.chars().take(MAX_GROUP_IN_NAME).collect();
        let id = format!("stowline-{short}-{}", hex::encode(&digest[..6]));
        let options = CreateContainerOptions { name: Some(id.clone()), ..Default::default() };
        let body = self.container(request, &id).await?;
        ignore_status(409, self.docker.create_container(Some(options), body).await)?;

        let host = self.docker.inspect_container(&id, None).await?;
        let labels = host.config.and_then(|config| config.labels);
        ensure!(request.owns(labels.as_ref()), "a container that is not this group's has the name {id}");
        if host.state.and_then(|state| state.status).is_some_and(|status| status.as_ref() == "created") {
            let mut archive = tar::Builder::new(Vec::new());
            archive.append_data(
                &mut header(user_data.len() as u64, 0o600),
                "user-data",
                user_data.as_bytes(),
            )?;
            let root = UploadToContainerOptions { path: "/".to_owned(), ..Default::default() };
            let body = bollard::body_full(archive.into_inner()?.into());
            self.docker.upload_to_container(&id, Some(root), body).await?;
            self.docker.start_container(&id, None).await?;
        }
        Ok(Launched { id })
    }

    pub async fn list(&self, request: &Request<List, Settings>) -> Result<Listed> {
        let labels = request.labels().map(|(name, value)| format!("{name}={value}"));
        let filters = Some(HashMap::from([("label".to_owned(), labels.into())]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let mut machines = Vec::new();
        for host in self.docker.list_containers(Some(options)).await? {
            // The labels are checked again, because some engines take several label filters to mean any of
            // them.
            let labels = host.labels.as_ref().filter(|labels| request.owns(Some(labels)));
            let client_token = labels.and_then(|labels| labels.get(TOKEN_LABEL)).cloned();
            let id = host.names.iter().flatten().next().map(|name| name.trim_start_matches('/').to_owned());
            let Some((id, client_token)) = id.zip(client_token) else { continue };
            let stopped = match host.state {
                Some(State::EXITED | State::DEAD) => Some(self.last_output(&id).await),
                Some(State::CREATED) if age(host.created) > START_TIMEOUT => {
                    Some("it never started".to_owned())
                }
                _ => None,
            };
            machines.push(Machine { id, client_token, stopped });
        }
        Ok(Listed { machines })
    }

    async fn last_output(&self, id: &str) -> String {
        let options = LogsOptions { stdout: true, stderr: true, tail: "4".to_owned(), ..Default::default() };
        let lines = self.docker.logs(id, Some(options)).map_ok(|line| line.to_string());
        lines.try_collect().await.unwrap_or_else(|error| format!("its output cannot be read: {error}"))
    }

    /// Removes a host. `purge` removes the containers and volumes of the agent whose journal is in the
    /// directory.
    pub async fn terminate(
        &self,
        request: &Request<Terminate, Settings>,
        purge: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<Terminated> {
        let name = &request.details.id;
        let Some(host) = found(self.docker.inspect_container(name, None).await)? else {
            return Ok(Terminated {});
        };
        let labels = host.config.and_then(|config| config.labels);
        ensure!(request.owns(labels.as_ref()), "the container {name} is not a host of this group");
        let id = host.id.as_ref().unwrap_or(name);
        self.docker.stop_container(id, Some(StopContainerOptions { t: Some(1), signal: None })).await?;

        // The host goes last, so that a second try still finds its tasks.
        let directory = tempfile::tempdir()?;
        for path in JOURNAL {
            let options = DownloadFromContainerOptions { path: path.to_owned() };
            let download = self.docker.download_from_container(id, Some(options)).try_collect::<Vec<_>>();
            let bytes = found(download.await)?.unwrap_or_default().concat();
            for entry in tar::Archive::new(&bytes[..]).entries()? {
                let mut entry = entry?;
                if entry.header().entry_type().is_file() {
                    entry.unpack_in(directory.path())?;
                }
            }
        }
        purge(directory.path()).await.with_context(|| format!("cannot remove the tasks of {name}"))?;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        found(self.docker.remove_container(id, Some(options)).await)?;
        Ok(Terminated {})
    }
}
