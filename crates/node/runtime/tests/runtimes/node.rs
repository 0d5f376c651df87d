//! An agent's runtimes with a blocking face, and short ways to write tasks.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowline_model::id::TaskId;
use stowline_model::link::LogLine;
use stowline_model::platform::OsType;
use stowline_model::spec::{HealthCommand, TaskSpec};
use stowline_runtime::{
    Config, Context, Error, Exit, Image, Probe, PullBehavior, Runtime, Runtimes, Started, State,
};
use stowline_testkit::engine::{self, CleanupGuard};
use stowline_testkit::{DEADLINE, busybox_image, unique};
use tempfile::TempDir;

pub(crate) const TOOLBOX: &str = env!("CARGO_BIN_EXE_stowline-test-toolbox");

/// Fields drop in order: processes end before the clean-up, and both before the directory goes.
pub(crate) struct Node {
    pub(crate) runtimes: Runtimes,
    pub(crate) tokio: tokio::runtime::Runtime,
    pub(crate) config: Config,
    pub(crate) cleanup: Option<CleanupGuard>,
    pub(crate) directory: TempDir,
}

impl Node {
    /// Returns `None` if the test is to be skipped.
    pub(crate) fn docker() -> Option<Self> {
        Self::docker_with(|_| {})
    }

    pub(crate) fn docker_with(change: impl FnOnce(&mut Config)) -> Option<Self> {
        busybox_image()?;
        let mut node = Self::new(|config| {
            config.docker_host = Some(engine::address());
            change(config);
        });
        node.cleanup = Some(CleanupGuard::label("stowline.agent", &node.config.agent_id));
        Some(node)
    }

    pub(crate) fn without_docker() -> Self {
        Self::new(|_| {})
    }

    pub(crate) fn new(change: impl FnOnce(&mut Config)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut config = Config::new(unique("test"), directory.path(), OsType::Linux);
        config.docker_host = Some(format!("unix://{}/absent.sock", directory.path().display()));
        config.executable = Some(TOOLBOX.into());
        config.images.docker_config = Some(directory.path().to_owned());
        config.limits.pull_retry_pause = Duration::from_millis(1);
        change(&mut config);
        let tokio =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let runtimes = tokio.block_on(Runtimes::new(config.clone())).unwrap();
        Self { runtimes, tokio, config, cleanup: None, directory }
    }

    /// Forgets all that is in memory, as an agent does when it restarts.
    pub(crate) fn restart_agent(&mut self) {
        self.runtimes = self.block(Runtimes::new(self.config.clone())).unwrap();
    }

    pub(crate) fn block<T>(&self, call: impl Future<Output = T>) -> T {
        self.tokio.block_on(async { tokio::time::timeout(DEADLINE, call).await }).expect("the call ends")
    }

    pub(crate) fn runtime(&self, context: &Context) -> Arc<dyn Runtime> {
        self.runtimes.choose(&context.spec, context.spec.containers[context.index].image_kind())
    }

    pub(crate) fn pull(&self, context: &Context, behavior: PullBehavior) -> Result<Image, Error> {
        self.block(self.runtime(context).ensure_image(context, behavior))
    }

    pub(crate) fn create(&self, context: &Context) -> Result<String, Error> {
        let mut context = context.clone();
        context.injected.image = self.pull(&context, PullBehavior::PreferCached)?;
        self.block(self.runtime(&context).create(&context))
    }

    pub(crate) fn start(&self, context: &Context) -> Result<Started, Error> {
        self.block(self.runtime(context).start(context))
    }

    pub(crate) fn launch(&self, context: &Context) -> Started {
        self.create(context).unwrap();
        self.start(context).unwrap()
    }

    pub(crate) fn restart(&self, context: &Context) -> Started {
        self.block(self.runtime(context).restart(context)).unwrap()
    }

    pub(crate) fn wait(&self, context: &Context) -> Exit {
        self.block(self.runtime(context).wait(context)).unwrap()
    }

    pub(crate) fn inspect(&self, context: &Context) -> State {
        self.block(self.runtime(context).inspect(context)).unwrap()
    }

    pub(crate) fn signal(&self, context: &Context) {
        self.block(self.runtime(context).signal(context)).unwrap();
    }

    pub(crate) fn kill(&self, context: &Context) {
        self.block(self.runtime(context).kill(context)).unwrap();
    }

    pub(crate) fn probe(&self, context: &Context, command: &HealthCommand, timeout: Duration) -> Probe {
        self.block(self.runtime(context).probe(context, command, timeout)).unwrap()
    }

    /// Runs a `CMD-SHELL` check.
    pub(crate) fn check(&self, context: &Context, line: &str) -> Probe {
        self.probe(context, &HealthCommand::Shell(line.to_owned()), DEADLINE)
    }

    /// Returns all that the container has written, once its run is over.
    pub(crate) fn output(&self, context: &Context) -> Vec<LogLine> {
        self.wait(context);
        self.block(self.runtime(context).end_output(context, true)).unwrap();
        self.first_lines(context, usize::MAX)
    }

    /// Waits for this many lines, or for the end.
    pub(crate) fn first_lines(&self, context: &Context, count: usize) -> Vec<LogLine> {
        let (mut reader, mut lines) = (self.runtimes.spools().of(context).read(), Vec::new());
        while lines.len() < count
            && let Some(found) = self.block(reader.next(1 << 20)).unwrap()
        {
            lines.extend(found.lines);
        }
        lines
    }

    pub(crate) fn first_line(&self, context: &Context) -> String {
        self.first_lines(context, 1).remove(0).text
    }

    /// Runs a container that succeeds, and returns what it printed.
    pub(crate) fn run(&self, context: &Context) -> Vec<String> {
        self.launch(context);
        let printed = texts(&self.output(context));
        assert_eq!(self.wait(context).code, Some(0), "{printed:?}");
        printed
    }
}

impl Drop for Node {
    /// The clean-up guard alone would leave each task's cgroup behind.
    fn drop(&mut self) {
        if self.cleanup.is_some() {
            let config = Config { docker_host: Some(engine::address()), ..self.config.clone() };
            let _ = self.tokio.block_on(async { Runtimes::new(config).await?.purge().await });
        }
    }
}

pub(crate) fn texts(lines: &[LogLine]) -> Vec<String> {
    lines.iter().map(|line| line.text.clone()).collect()
}

/// Returns a new task, from a specification in its stored form.
pub(crate) fn task<const N: usize>(spec: Value) -> [Context; N] {
    let spec = TaskSpec { family: "test".to_owned(), revision: 1, ..serde_json::from_value(spec).unwrap() };
    let (task, spec) = (TaskId::new(1, fastrand::u64(..)), Arc::new(spec));
    std::array::from_fn(|index| Context {
        task,
        task_arn: format!("arn:aws:ecs:eu-west-1:000000000000:task/lab/{task}"),
        cluster: "lab".to_owned(),
        region: "eu-west-1".to_owned(),
        spec: spec.clone(),
        index,
        injected: Default::default(),
    })
}

/// Returns a task of one container, with `extra` members. It has no network unless it needs one, which is
/// quicker.
pub(crate) fn single(image: &str, command: &[&str], extra: Value) -> Context {
    let networked = image.starts_with("stowline://") || extra.get("ports").is_some();
    let mode = if networked { "bridge" } else { "none" };
    let [context] =
        task(json!({"network_mode": mode, "containers": [container("app", image, command, extra)]}));
    context
}

pub(crate) fn container(name: &str, image: &str, command: &[&str], mut extra: Value) -> Value {
    (extra["name"], extra["image"], extra["command"]) = (name.into(), image.into(), command.into());
    extra
}

pub(crate) fn script(image: &str, line: &str) -> Context {
    single(image, &["sh", "-c", line], json!({}))
}

pub(crate) fn port(first: u16, last: u16, host: Option<u16>) -> Value {
    json!({"container": {"first": first, "last": last}, "host": host, "protocol": "tcp"})
}
