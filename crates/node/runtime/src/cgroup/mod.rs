//! A task's cgroup, which weighs the task against the others and caps the sum of its containers.
//!
//! Every task gets one, since weights are only compared between siblings, and an engine converts a
//! container's shares by a scale of its own. Each container also has the task's cap as its own, so they
//! stay capped one by one where no cgroup can be made.

mod plan;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Once;

use sha2::{Digest, Sha256};
use stowline_model::id::TaskId;
use stowline_model::resources::Mebibytes;
use tokio::fs;
use tokio::io::AsyncWriteExt;

use self::plan::{Caps, Cgroup, Step};
pub(crate) use self::plan::{Driver, cpu_cap, cpu_shares};
use crate::{Config, Context};

/// The cgroups of one agent's tasks. Each is recorded in its task's directory, for a later agent to remove.
pub(crate) struct TaskCgroups {
    is_enabled: bool,
    /// The suffix keeps apart the cgroups of several agents on one machine.
    agent_suffix: String,
    directory: PathBuf,
    warning: Once,
}

impl TaskCgroups {
    /// `directory` holds a directory for each task.
    pub(crate) fn new(config: &Config, directory: PathBuf) -> Self {
        let agent_suffix = hex::encode(&Sha256::digest(&config.agent_id)[..4]);
        Self { is_enabled: config.task_cgroups, agent_suffix, directory, warning: Once::new() }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    fn record_path(&self, task: TaskId) -> PathBuf {
        self.directory.join(task.to_string()).join("cgroup.json")
    }

    /// Makes the task's cgroup if it can have one, and returns the parent for its containers' cgroups.
    /// An error in `driver` says why the agent cannot manage the cgroups that the containers run in.
    pub(crate) async fn make(
        &self,
        context: &Context,
        processors: u32,
        driver: Result<Driver, &str>,
    ) -> Option<String> {
        let task = &context.spec;
        let memory_bytes = task.memory.filter(|size| size.0 > 0).map(Mebibytes::bytes);
        // A single container's own cap is the task's already.
        let has_a_sum = task.containers.len() > 1 && (memory_bytes.is_some() || task.cpu.is_some());
        let caps = Caps {
            nano_cpus: cpu_cap(task, processors).filter(|_| has_a_sum),
            shares: cpu_shares(task.demand().cpu),
            memory_bytes: memory_bytes.filter(|_| has_a_sum),
        };
        let made = match driver {
            Ok(driver) => self.create(context.task, driver, &caps).await,
            Err(why) => Err(why.to_owned()),
        };
        let warn = |why: &String| {
            self.warning.call_once(|| {
                tracing::warn!(
                    "a task's cpu and memory cap each of its containers here, not their sum: {why} \
                     (ECS_ENABLE_TASK_CPU_MEM_LIMIT=false accepts this)"
                );
            });
        };
        if has_a_sum { made.inspect_err(warn) } else { made }.ok()
    }

    async fn create(&self, task: TaskId, driver: Driver, caps: &Caps) -> Result<String, String> {
        let (cgroup, record) =
            (Cgroup { driver, name: format!("{task}_{}", self.agent_suffix) }, self.record_path(task));
        let is_first = !record.exists();
        // The record comes first, so that a crash leaves no cgroup that nothing knows of.
        let note = async {
            fs::create_dir_all(record.parent().unwrap_or(&record)).await?;
            fs::write(&record, serde_json::to_vec(&cgroup)?).await
        };
        note.await.map_err(|error| format!("cannot write {}: {error}", record.display()))?;
        let made = carry_out(cgroup.creation(caps)).await;
        if made.is_err() && is_first {
            let _ = self.remove(task).await;
            let _ = fs::remove_file(&record).await;
        }
        made.map(|()| cgroup.parent())
    }

    async fn cgroup(&self, task: TaskId) -> Option<Cgroup> {
        serde_json::from_slice(&fs::read(self.record_path(task)).await.ok()?).ok()
    }

    /// Returns whether the kernel is known to have killed no process of a running container for memory.
    /// Version 1 tells every container of a task when the task's memory runs out.
    pub(crate) async fn has_no_oom_kill(&self, task: TaskId, container_id: &str) -> bool {
        let Some(path) = self.cgroup(task).await.and_then(|cgroup| cgroup.oom_control(container_id)) else {
            return false;
        };
        fs::read_to_string(path).await.is_ok_and(|text| text.lines().any(|line| line == "oom_kill 0"))
    }

    /// Fails while a container runs in it. The record stays, since a start that was given up may make it again.
    pub(crate) async fn remove(&self, task: TaskId) -> Result<(), String> {
        carry_out(self.cgroup(task).await.map(|cgroup| cgroup.removal()).unwrap_or_default()).await
    }
}

async fn carry_out(steps: Vec<Step>) -> Result<(), String> {
    for step in steps {
        let (outcome, what) = match step {
            Step::Make(path) => {
                (unless(fs::create_dir(&path).await, &[ErrorKind::AlreadyExists]), format!("make {path}"))
            }
            Step::Write(path, value) => (set(&path, &value).await, format!("write {path}")),
            Step::Remove { root, path } => (remove(root, &path).await, format!("remove the cgroup {path}")),
            Step::Systemctl(words) => (systemctl(&words).await, "run systemctl".to_owned()),
        };
        outcome.map_err(|error| format!("cannot {what}: {error}"))?;
    }
    Ok(())
}

fn unless(outcome: io::Result<()>, harmless: &[ErrorKind]) -> io::Result<()> {
    outcome.or_else(|error| if harmless.contains(&error.kind()) { Ok(()) } else { Err(error) })
}

/// The file is never made: where it is missing, the directory is no cgroup.
async fn set(path: &str, value: &str) -> io::Result<()> {
    let mut file = fs::OpenOptions::new().write(true).open(path).await?;
    file.write_all(value.as_bytes()).await?;
    file.flush().await
}

async fn remove(root: &str, path: &str) -> io::Result<()> {
    let (mut entries, mut places) = (fs::read_dir(root).await?, vec![Path::new(root).join(path)]);
    while let Some(entry) = entries.next_entry().await? {
        places.push(entry.path().join(path));
    }
    let mut outcome = Ok(());
    for place in places {
        outcome = outcome
            .and(unless(fs::remove_dir(place).await, &[ErrorKind::NotFound, ErrorKind::NotADirectory]));
    }
    outcome
}

async fn systemctl(words: &[String]) -> io::Result<()> {
    let mut command = tokio::process::Command::new("systemctl");
    command.arg("--no-ask-password").args(words).stdin(Stdio::null()).kill_on_drop(true);
    let output = command.output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let first_line = stderr.lines().next().unwrap_or("it failed");
    if output.status.success() { Ok(()) } else { Err(io::Error::other(first_line)) }
}
