//! The front that finds the engine and picks a runtime for each container.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use stowline_model::id::TaskId;
use stowline_model::observation::{RuntimeKind, TaskNetwork};
use stowline_model::platform::OsType;
use stowline_model::spec::{ImageKind, TaskSpec};

use crate::common::file_error;
use crate::docker::Docker;
use crate::output::Spools;
use crate::ports::Blocks;
use crate::process::Processes;
use crate::{Config, Context, Engine, Error, Exit, Runtime};

const CONCURRENT_PURGES: usize = 8;

/// The runtimes of one agent. Clones share everything.
#[derive(Clone)]
pub struct Runtimes {
    os: OsType,
    spools: Spools,
    pub(crate) docker: Arc<Docker>,
    pub(crate) processes: Arc<Processes>,
}

impl Runtimes {
    /// Looks for the engine once. Finding none is no error; an unusable data directory is.
    pub async fn new(config: Config) -> Result<Self, Error> {
        // Host processes run in other directories, so these paths must not be relative.
        let executable = config.executable.as_ref().map_or_else(std::env::current_exe, std::path::absolute);
        let executable =
            executable.map_err(|error| Error::Refused(format!("cannot find this program: {error}")))?;
        let directory = std::path::absolute(config.data_dir.join("runtime"))
            .map_err(|error| file_error("use", &config.data_dir, &error))?;
        let blocks = Arc::new(Blocks::new(config.limits.dynamic_ports));
        let spools = Spools(directory.join("output"));
        let docker = Docker::new(
            &config,
            directory.join("docker"),
            executable.clone(),
            blocks.clone(),
            spools.clone(),
        )?;
        let processes =
            Processes::new(&config, directory.join("processes"), executable, blocks, spools.clone())?;
        let runtimes =
            Self { os: config.os, spools, docker: Arc::new(docker), processes: Arc::new(processes) };
        let _ = runtimes.find_engine().await;
        Ok(runtimes)
    }

    pub fn spools(&self) -> &Spools {
        &self.spools
    }

    /// What the latest look found, or one line on why there is no engine and what to do about it.
    pub fn engine(&self) -> Result<Engine, String> {
        self.docker.client().engine()
    }

    /// Looks for the engine again. Takes a few seconds at most.
    pub async fn find_engine(&self) -> Result<Engine, String> {
        self.docker.client().find().await.map(|connection| connection.engine)
    }

    /// Makes the engine's cheapest call, with no time limit of its own. A refusal is an answer too, so the
    /// error is always about reaching the engine.
    pub async fn ping_engine(&self) -> Result<(), String> {
        self.docker.ping().await
    }

    /// Gives the engine's id, which lasts as long as its installation. With it comes the directory of the
    /// engine's images and containers, if that is on this machine.
    pub async fn engine_id_and_root(&self) -> Result<(Option<String>, Option<PathBuf>), Error> {
        self.docker.id_and_root().await
    }

    /// Asks the engine about its machine, which is slow, so that the first container need not.
    pub async fn warm_up(self) {
        if self.engine().is_ok() {
            self.docker.warm_up().await;
        }
    }

    /// The runtime for a new container, going by the latest look. An ordinary image needs Docker. The
    /// toolbox uses Docker on a Linux node that has it, and is a host process elsewhere.
    pub fn for_image(&self, image: ImageKind) -> Result<Arc<dyn Runtime>, Error> {
        self.of_kind(match (image, self.os, self.engine().map(|engine| engine.os)) {
            (ImageKind::Ordinary, _, Err(why)) => return Err(Error::Unreachable(why)),
            (ImageKind::Ordinary, _, Ok(_)) => RuntimeKind::Docker,
            // An engine in a Linux machine of its own cannot run another system's executable.
            (ImageKind::Toolbox, OsType::Linux, Ok(OsType::Linux)) if cfg!(target_os = "linux") => {
                RuntimeKind::Docker
            }
            (ImageKind::Toolbox | ImageKind::Host, _, _) => RuntimeKind::Process,
        })
    }

    /// The runtime that a journal names. Docker is given even while it is away: its calls then fail as
    /// `Unreachable`, and work again when it is back.
    pub fn of_kind(&self, kind: RuntimeKind) -> Result<Arc<dyn Runtime>, Error> {
        match kind {
            RuntimeKind::Docker => Ok(self.docker.clone()),
            RuntimeKind::Process => Ok(self.processes.clone()),
            RuntimeKind::Simulated => Err(Error::Unsupported("a real node simulates nothing".to_owned())),
        }
    }

    /// The interface of an `awsvpc` task, once one of its containers has been created. Here and in the
    /// next two calls, `member` is any of the task's containers on Docker.
    pub async fn network(&self, member: &Context) -> Result<Option<TaskNetwork>, Error> {
        self.docker.network(member).await
    }

    /// [`Runtime::wait`] for the pause container of a task that shares namespaces. The first create
    /// starts it.
    pub async fn wait_for_pause(&self, member: &Context) -> Result<Exit, Error> {
        self.docker.wait_for_pause(member).await
    }

    /// Frees the address, the host ports and the cgroup of a task whose containers have all ended.
    pub async fn release(&self, member: &Context) -> Result<(), Error> {
        self.docker.release(member).await
    }

    /// [`Runtime::remove_task`] on both runtimes. A missing engine is an error only if this agent has
    /// ever created a container on one. Output that the server has yet to take stays.
    pub async fn remove_task(&self, task: TaskId) -> Result<(), Error> {
        let processes = self.processes.remove_task(task).await;
        if self.docker.may_hold_anything() {
            self.docker.remove_task(task).await?;
        }
        processes?;
        self.spools.release(task).await
    }

    /// [`Runtime::tasks`] of both runtimes, with the same rule for a missing engine.
    pub async fn tasks(&self) -> Result<BTreeSet<TaskId>, Error> {
        let mut tasks = self.processes.tasks().await?;
        if self.docker.may_hold_anything() {
            tasks.extend(self.docker.tasks().await?);
        }
        Ok(tasks)
    }

    /// The tasks that have a running container on the engine, with the same rule for a missing one. Each
    /// comes with just enough of a specification to find those containers again.
    pub async fn running_tasks(&self) -> Result<BTreeMap<TaskId, TaskSpec>, Error> {
        if self.docker.may_hold_anything() { self.docker.running_tasks().await } else { Ok(BTreeMap::new()) }
    }

    /// Removes every task that belongs to this agent id. Shared volumes and images stay.
    pub async fn purge(&self) -> Result<(), Error> {
        let removals = stream::iter(self.tasks().await?).map(|task| self.remove_task(task));
        let results: Vec<_> = removals.buffer_unordered(CONCURRENT_PURGES).collect().await;
        results.into_iter().collect::<Result<(), _>>()?;
        self.spools.remove_all().await
    }
}
