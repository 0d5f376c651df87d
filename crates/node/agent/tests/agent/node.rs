//! A data directory to start agents on, and a way to look at its containers behind their backs.

use std::sync::Arc;
use std::time::Duration;

use stowline_agent::{Agent, Config};
use stowline_model::id::TaskId;
use stowline_model::observation::RuntimeKind;
use stowline_model::platform::OsType;
use stowline_model::spec::{
    Condition, ContainerSpec, Dependency, HOST_IMAGE, NetworkMode, TOOLBOX_IMAGE, TaskSpec,
};
use stowline_runtime::{Context, Runtime, Runtimes};
use tempfile::TempDir;

use crate::server::{Server, in_time};

pub(crate) const FIRST: TaskId = TaskId::new(1, 11);
pub(crate) const SECOND: TaskId = TaskId::new(2, 22);

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) directory: TempDir,
    /// The engine that really has the node's containers, even if the agent is sent through a relay.
    engine: Option<String>,
}

impl Node {
    /// Makes a node whose toolbox containers are host processes.
    pub(crate) fn without_docker(server: &Server) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut config = Config::new(server.url(), directory.path().join("agent"));
        config.token = Some("token".to_owned());
        config.docker_host = Some(format!("unix://{}", directory.path().join("docker.sock").display()));
        config.executable = Some(env!("CARGO_BIN_EXE_agent-test-toolbox").into());
        config.images.docker_config = Some(directory.path().to_owned());
        config.allow_host_processes = true;
        Self { engine: config.docker_host.clone(), config, directory }
    }

    /// `None` means that the test is skipped.
    pub(crate) fn with_docker(server: &Server) -> Option<Self> {
        let mut node = stowline_testkit::docker_available().then(|| Self::without_docker(server))?;
        node.engine = Some(stowline_testkit::engine::address());
        node.config.docker_host.clone_from(&node.engine);
        Some(node)
    }

    pub(crate) async fn start(&self) -> Agent {
        Agent::start(self.config.clone()).await.unwrap()
    }

    pub(crate) fn journal(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.config.data_dir.join("agent.db")).unwrap()
    }

    pub(crate) fn journalled_tasks(&self) -> u32 {
        self.journal().query_row("SELECT count(*) FROM task", [], |row| row.get(0)).unwrap()
    }

    pub(crate) async fn docker(&self) -> Arc<dyn Runtime> {
        let id: String = self.journal().query_row("SELECT agent_id FROM node", [], |row| row.get(0)).unwrap();
        let mut config = stowline_runtime::Config::new(id, &self.config.data_dir, OsType::Linux);
        config.docker_host.clone_from(&self.engine);
        config.executable.clone_from(&self.config.executable);
        Runtimes::new(config).await.unwrap().of_kind(RuntimeKind::Docker).unwrap()
    }
}

impl Drop for Node {
    /// A test that fails must not leave containers behind either.
    fn drop(&mut self) {
        let (directory, engine) = (self.config.data_dir.clone(), self.engine.clone());
        // After a panic the agent's tasks may still hold the lock on the old file.
        let _ = std::fs::remove_file(directory.join("agent.lock"));
        let purge = move || {
            tokio::runtime::Runtime::new().unwrap().block_on(stowline_agent::purge(&directory, engine))
        };
        let _ = std::thread::spawn(purge).join();
    }
}

pub(crate) async fn eventually(holds: impl AsyncFn() -> bool) {
    in_time(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

pub(crate) fn toolbox(name: &str, command: &str) -> ContainerSpec {
    ContainerSpec {
        name: name.to_owned(),
        image: TOOLBOX_IMAGE.to_owned(),
        essential: true,
        command: command.split(' ').map(str::to_owned).collect(),
        ..ContainerSpec::default()
    }
}

pub(crate) fn shell(name: &str, script: &str) -> ContainerSpec {
    let command = ["/bin/sh", "-c", script].map(str::to_owned).into();
    ContainerSpec { image: HOST_IMAGE.to_owned(), command, ..toolbox(name, "") }
}

pub(crate) fn optional(container: ContainerSpec) -> ContainerSpec {
    ContainerSpec { essential: false, ..container }
}

pub(crate) fn after(dependency: &str, condition: Condition, mut container: ContainerSpec) -> ContainerSpec {
    container.depends_on.push(Dependency { container: dependency.to_owned(), condition });
    container
}

pub(crate) fn task(containers: impl Into<Vec<ContainerSpec>>) -> TaskSpec {
    let (family, containers) = ("agent-test".to_owned(), containers.into());
    TaskSpec { family, revision: 1, network_mode: NetworkMode::Host, containers, ..TaskSpec::default() }
}

pub(crate) fn context(task: TaskId, spec: &TaskSpec, index: usize) -> Context {
    let (task_arn, cluster, region) = (task.to_string(), "default".to_owned(), "us-east-1".to_owned());
    Context {
        task,
        task_arn,
        cluster,
        region,
        spec: Arc::new(spec.clone()),
        index,
        injected: Default::default(),
    }
}
