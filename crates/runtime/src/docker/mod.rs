//! Containers on a Docker engine, which holds all their state.
//!
//! Containers are addressed by a name that follows from the agent, the task and the container, so nothing
//! need be remembered to find one again. With a cached image, a start costs four calls: inspect the image,
//! create, start, and inspect the container.

mod cleanup;
mod client;
mod images;
mod logs;
mod mapping;
mod probe;
mod state;
mod toolbox_image;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::{ContainerCreateBody, ContainerInspectResponse};
use bollard::query_parameters::{CreateContainerOptions, KillContainerOptions};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use stowline_model::id::TaskId;
use stowline_model::observation::RuntimeKind;
use stowline_model::spec::{ContainerSpec, HealthCommand, ImageKind, VolumeSource};
use stowline_model::time::Timestamp;
use tokio::sync::OnceCell;

use self::client::{Client, optional, status};
use self::images::Images;
use self::toolbox_image::ToolboxImage;
use crate::common::{file_error, remove_directory, scoped_name, shell, supported, task_directories, within};
use crate::ports::Blocks;
use crate::{
    Config, Context, Error, Exit, Image, Limits, Output, Position, Probe, PullBehavior, Runtime, Started,
    State, toolbox,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A connection to a remote engine can die in silence, so a wait is renewed this often.
const WAIT_RENEWAL: Duration = Duration::from_secs(300);

pub(crate) struct Docker {
    agent_id: String,
    limits: Limits,
    directory: PathBuf,
    client: Arc<Client>,
    images: Images,
    toolbox: ToolboxImage,
    blocks: Arc<Blocks>,
    processors: OnceCell<u32>,
    /// Containers that this process has created and not yet tried to start, so `start` need not look.
    unstarted: Mutex<HashSet<(TaskId, usize)>>,
}

impl Docker {
    pub(crate) fn new(
        config: &Config,
        directory: PathBuf,
        executable: PathBuf,
        blocks: Arc<Blocks>,
    ) -> Result<Self, Error> {
        let pulled = directory.join("pulled");
        std::fs::create_dir_all(&pulled).map_err(|error| file_error("create", &pulled, &error))?;
        let client = Arc::new(Client::new(config.docker_host.as_deref(), config.os));
        Ok(Self {
            agent_id: config.agent_id.clone(),
            limits: config.limits.clone(),
            images: Images::new(client.clone(), config.limits.clone(), pulled),
            toolbox: ToolboxImage::new(executable, directory.clone()),
            directory,
            client,
            blocks,
            processors: OnceCell::new(),
            unstarted: Mutex::default(),
        })
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    /// False on a node that has no engine and has never used one.
    pub(crate) fn may_hold_anything(&self) -> bool {
        self.client.engine().is_ok() || self.used_mark().exists()
    }

    fn used_mark(&self) -> PathBuf {
        self.directory.join("used")
    }

    /// Holds the start time of the run that `kill` ended.
    fn kill_mark(&self, context: &Context) -> PathBuf {
        self.directory.join(context.task.to_string()).join(format!("{}.killed", context.index))
    }

    async fn killed_run(&self, context: &Context) -> Option<Timestamp> {
        tokio::fs::read_to_string(self.kill_mark(context)).await.ok()?.parse().ok().map(Timestamp)
    }

    fn name(&self, context: &Context) -> Result<String, Error> {
        Ok(scoped_name(&self.agent_id, context, &context.container()?.name))
    }

    async fn look(&self, context: &Context) -> Result<Option<ContainerInspectResponse>, Error> {
        let api = self.client.connection().await?.api;
        optional(self.client.call(api.inspect_container(&self.name(context)?, None)).await)
    }

    async fn request(&self, context: &Context) -> Result<ContainerCreateBody, Error> {
        let (task, container) = (&context.spec, supported(context)?);
        let connection = self.client.connection().await?;
        let (image, image_sets_region) = match container.image_kind() {
            ImageKind::Toolbox => (self.toolbox.name().await?, false),
            ImageKind::Host => (container.image.as_str(), false),
            ImageKind::Ordinary => {
                (container.image.as_str(), self.images.sets_region(&container.image).await?)
            }
        };
        let os = connection.engine.os;
        let count = || async {
            let count = self.client.call(connection.api.info()).await?.ncpu;
            Ok::<_, Error>(count.and_then(|count| count.try_into().ok()).unwrap_or(1))
        };
        let processors = if mapping::needs_processors(task, os) {
            *self.processors.get_or_try_init(count).await?
        } else {
            1
        };
        let ranges = mapping::published(task, container).iter().filter(|port| port.container.count() > 1);
        let blocks = ranges.map(|port| self.blocks.pick(port.protocol, port.container.count()));
        let facts = mapping::Facts {
            agent_id: &self.agent_id,
            os,
            processors,
            image,
            image_sets_region,
            blocks: &blocks.collect::<Result<Vec<_>, _>>()?,
            output_bytes: self.limits.output_bytes,
        };
        mapping::request(context, &facts)
    }

    /// The engine would make a missing volume, and the task would then run without its data.
    async fn require_shared_volumes(
        &self,
        context: &Context,
        container: &ContainerSpec,
    ) -> Result<(), Error> {
        for volume in &context.spec.volumes {
            let name = &volume.name;
            if matches!(volume.source, VolumeSource::Shared { autoprovision: false, .. })
                && container.mounts.iter().any(|mount| mount.volume == *name)
            {
                let api = self.client.connection().await?.api;
                let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
                if !plain || optional(self.client.call(api.inspect_volume(name)).await)?.is_none() {
                    return Err(Error::Refused(format!(
                        "the shared volume {name} does not exist; create it, or set autoprovision"
                    )));
                }
            }
        }
        Ok(())
    }

    async fn create_or_find(&self, context: &Context) -> Result<String, Error> {
        let body = self.request(context).await?;
        self.require_shared_volumes(context, context.container()?).await?;
        let used = self.used_mark();
        if !used.exists() {
            tokio::fs::write(&used, "").await.map_err(|error| file_error("write", &used, &error))?;
        }
        let api = self.client.connection().await?.api;
        let options = CreateContainerOptions { name: Some(self.name(context)?), ..Default::default() };
        loop {
            let error = match api.create_container(Some(options.clone()), body.clone()).await {
                Ok(created) => {
                    self.unstarted.lock().insert((context.task, context.index));
                    return Ok(created.id);
                }
                Err(error) => error,
            };
            // Not every engine answers a repeat with a conflict: the image may have gone since, say.
            if status(&error).is_some()
                && let Some(id) = self.look(context).await?.and_then(|reply| reply.id)
            {
                return Ok(id);
            }
            if !error.to_string().contains("is already in use by") {
                return Err(self.client.error(error));
            }
            // An earlier request has taken the name, and the engine is still working on it.
            tokio::time::sleep(SHORTEST_PAUSE).await;
        }
    }

    async fn start_now(&self, context: &Context) -> Result<Started, Error> {
        let api = self.client.connection().await?.api;
        let outcome = api.start_container(&self.name(context)?, None).await;
        // A 404 can also be about a missing network or volume, so the look below decides.
        let failure = outcome.err().map(|error| self.client.error(error));
        match (self.inspect(context).await?, failure) {
            (State::Missing, _) => Err(Error::Missing),
            (_, Some(error)) => Err(error),
            (state, None) => state.into_started().ok_or_else(Error::never_started),
        }
    }

    /// Tells whether it was still running.
    async fn send(&self, context: &Context, signal: String) -> Result<bool, Error> {
        let (api, name) = (self.client.connection().await?.api, self.name(context)?);
        match self.client.call(api.kill_container(&name, Some(KillContainerOptions { signal }))).await {
            Ok(()) => Ok(true),
            Err(Error::Missing) => Ok(false),
            // Engines differ in how they say that it has just stopped.
            Err(error) => match self.inspect(context).await? {
                State::Running { .. } => Err(error),
                State::Missing | State::Created { .. } | State::Exited { .. } => Ok(false),
            },
        }
    }
}

#[async_trait]
impl Runtime for Docker {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Docker
    }

    async fn ensure_image(&self, context: &Context, behavior: PullBehavior) -> Result<Image, Error> {
        let container = context.container()?;
        match container.image_kind() {
            ImageKind::Ordinary => self.images.ensure(&container.image, behavior).await,
            ImageKind::Toolbox => {
                within(self.limits.create_timeout, self.toolbox.ensure(&self.client)).await?;
                Ok(Image::default())
            }
            ImageKind::Host => Ok(Image::default()),
        }
    }

    async fn create(&self, context: &Context) -> Result<String, Error> {
        within(self.limits.create_timeout, self.create_or_find(context)).await
    }

    async fn start(&self, context: &Context) -> Result<Started, Error> {
        let unstarted = self.unstarted.lock().remove(&(context.task, context.index));
        if !unstarted && let Some(started) = self.inspect(context).await?.into_started() {
            return Ok(started);
        }
        self.restart(context).await
    }

    async fn restart(&self, context: &Context) -> Result<Started, Error> {
        self.unstarted.lock().remove(&(context.task, context.index));
        within(self.limits.start_timeout, self.start_now(context)).await
    }

    async fn wait(&self, context: &Context) -> Result<Exit, Error> {
        let (name, mut pause) = (self.name(context)?, SHORTEST_PAUSE);
        loop {
            // However the request ends, only a look tells what has become of the container.
            if let Ok(connection) = self.client.connection().await {
                let mut ending = connection.api.wait_container(&name, None);
                let _ = tokio::time::timeout(WAIT_RENEWAL, ending.next()).await;
            }
            match self.inspect(context).await {
                Ok(State::Exited { exit, .. }) => return Ok(exit),
                Ok(State::Missing) => return Ok(Exit::vanished()),
                Ok(State::Created { .. }) => return Err(Error::never_started()),
                Ok(State::Running { .. }) => {}
                Err(error) => tracing::debug!("still waiting for {name}: {error}"),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn inspect(&self, context: &Context) -> Result<State, Error> {
        let Some(reply) = self.look(context).await? else { return Ok(State::Missing) };
        let flagged = reply.state.as_ref().is_some_and(|state| state.oom_killed == Some(true));
        let killed_run = if flagged { self.killed_run(context).await } else { None };
        Ok(state::read(&reply, context.spec.network_mode, &context.container()?.ports, killed_run))
    }

    async fn signal(&self, context: &Context) -> Result<(), Error> {
        let Some(reply) = self.look(context).await? else { return Ok(()) };
        let signal = reply.config.and_then(|config| config.stop_signal).filter(|signal| !signal.is_empty());
        self.send(context, signal.unwrap_or_else(|| "SIGTERM".to_owned())).await.map(drop)
    }

    async fn kill(&self, context: &Context) -> Result<(), Error> {
        let State::Running { started, .. } = self.inspect(context).await? else { return Ok(()) };
        // The mark only sharpens the out-of-memory verdict, so a full disk must not hold up the kill.
        let mark = self.kill_mark(context);
        let first = self.killed_run(context).await != Some(started.at);
        if first {
            let _ = tokio::fs::create_dir_all(self.directory.join(context.task.to_string())).await;
            let _ = tokio::fs::write(&mark, started.at.0.to_string()).await;
        }
        if !self.send(context, "SIGKILL".to_owned()).await? && first {
            let _ = tokio::fs::remove_file(&mark).await;
        }
        Ok(())
    }

    async fn probe(
        &self,
        context: &Context,
        command: &HealthCommand,
        timeout: Duration,
    ) -> Result<Probe, Error> {
        let words = match (context.container()?.image_kind(), command) {
            (ImageKind::Toolbox, _) => {
                [vec![toolbox_image::EXECUTABLE.to_owned()], toolbox::probe_arguments(command)].concat()
            }
            (_, HealthCommand::Exec(words)) => words.clone(),
            (_, HealthCommand::Shell(line)) => {
                let os = self.client.connection().await?.engine.os;
                [shell(os), vec![line.clone()]].concat()
            }
        };
        probe::run(&self.client, &self.name(context)?, words, timeout).await
    }

    fn output(&self, context: &Context, from: Position) -> Output {
        match self.name(context) {
            Ok(name) => logs::follow(self.client.clone(), name, from),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn remove_task(&self, task: TaskId) -> Result<(), Error> {
        self.unstarted.lock().retain(|(owner, _)| *owner != task);
        cleanup::remove_task(&self.client, &self.agent_id, task).await?;
        remove_directory(&self.directory.join(task.to_string())).await
    }

    async fn tasks(&self) -> Result<BTreeSet<TaskId>, Error> {
        let mut tasks = cleanup::tasks(&self.client, &self.agent_id).await?;
        tasks.extend(task_directories(&self.directory).await?);
        Ok(tasks)
    }
}
