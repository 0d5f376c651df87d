//! A task's cgroup, which weighs the task against the others and caps the sum of its containers.
//!
//! Every task gets one, since weights are only compared between siblings, and an engine converts a
//! container's shares by a scale of its own. Each container also has the task's cap as its own, so they
//! stay capped one by one where no cgroup can be made.

mod plan;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use sha2::{Digest, Sha256};
use stowline_model::id::TaskId;
use stowline_model::platform::OsType;
use stowline_model::resources::Mebibytes;
use tokio::fs;
use tokio::io::AsyncWriteExt;

pub(super) use self::plan::Driver;
use self::plan::{Caps, Cgroup, Step};
use super::{Docker, mapping};
use crate::{Context, Error};

impl Docker {
    fn cgroup_mark(&self, task: TaskId) -> PathBuf {
        self.directory.join(task.to_string()).join("cgroup.json")
    }

    /// Makes the task's cgroup if it can have one, and gives its `CgroupParent`.
    pub(super) async fn make_cgroup(&self, context: &Context) -> Result<Option<String>, Error> {
        let task = &context.spec;
        let memory_bytes = task.memory.filter(|size| size.0 > 0).map(Mebibytes::bytes);
        // One container's own cap is the task's already.
        let has_a_sum = task.containers.len() > 1 && (memory_bytes.is_some() || task.cpu.is_some());
        if !self.task_cgroups || self.client.connection().await?.engine.os != OsType::Linux {
            return Ok(None);
        }
        let machine = self.machine().await?;
        let caps = Caps {
            nano_cpus: mapping::cpu_cap(task, machine.processors).filter(|_| has_a_sum),
            shares: mapping::cpu_shares(task.demand().cpu),
            memory_bytes: memory_bytes.filter(|_| has_a_sum),
        };
        let made = match (machine.other_cgroups, machine.driver) {
            (Some(why), _) => Err(why.to_owned()),
            (None, None) => Err("the engine uses no cgroups".to_owned()),
            (None, Some(driver)) => self.make(context.task, driver, &caps).await,
        };
        let warn = |why: &String| {
            self.cgroup_warning.call_once(|| {
                tracing::warn!(
                    "a task's cpu and memory cap each of its containers here, not their sum: {why} \
                     (ECS_ENABLE_TASK_CPU_MEM_LIMIT=false accepts this)"
                );
            });
        };
        Ok(if has_a_sum { made.inspect_err(warn) } else { made }.ok())
    }

    async fn make(&self, task: TaskId, driver: Driver, caps: &Caps) -> Result<String, String> {
        let agent = hex::encode(&Sha256::digest(&self.agent_id)[..4]);
        let (cgroup, mark) = (Cgroup { driver, name: format!("{task}_{agent}") }, self.cgroup_mark(task));
        let is_first = !mark.exists();
        // The mark comes first, so that a crash leaves no cgroup that nothing knows of.
        let note = async {
            fs::create_dir_all(mark.parent().unwrap_or(&mark)).await?;
            fs::write(&mark, serde_json::to_vec(&cgroup)?).await
        };
        note.await.map_err(|error| format!("cannot write {}: {error}", mark.display()))?;
        let made = carry_out(cgroup.creation(caps)).await;
        if made.is_err() && is_first {
            let _ = self.remove_cgroup(task).await;
            let _ = fs::remove_file(&mark).await;
        }
        made.map(|()| cgroup.parent())
    }

    async fn cgroup(&self, task: TaskId) -> Option<Cgroup> {
        serde_json::from_slice(&fs::read(self.cgroup_mark(task)).await.ok()?).ok()
    }

    /// Whether the kernel is known to have killed no process of a running container for memory. Version 1
    /// tells every container of a task when the task's memory runs out.
    pub(super) async fn was_spared(&self, task: TaskId, container_id: &str) -> bool {
        let Some(path) = self.cgroup(task).await.and_then(|it| it.oom_control(container_id)) else {
            return false;
        };
        fs::read_to_string(path).await.is_ok_and(|text| text.lines().any(|line| line == "oom_kill 0"))
    }

    /// Fails while a container runs in it. The mark stays, since a start that was given up may make it again.
    pub(super) async fn remove_cgroup(&self, task: TaskId) -> Result<(), String> {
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
    let complaint = String::from_utf8_lossy(&output.stderr);
    let first_line = complaint.lines().next().unwrap_or("it failed");
    if output.status.success() { Ok(()) } else { Err(io::Error::other(first_line)) }
}
