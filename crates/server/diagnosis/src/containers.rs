//! Explains a container's state, and follows its dependencies to the root cause.

use stowline_ecs::{health_output, render};
use stowline_model::observation::{ContainerObservation, ContainerStatus, Health};
use stowline_model::pull;
use stowline_model::record::LaunchedTask;
use stowline_model::spec::{Condition as Awaited, ContainerSpec, Edge};
use stowline_wire::stowline::diagnosis::{Condition, Finding};

use crate::counted;

/// A cause is what was found at the end of a chain of dependencies.
pub(crate) struct Cause {
    pub(crate) condition: Condition,
    /// The text is a clause with no full stop, such as "db is failing its health check".
    pub(crate) text: String,
    pub(crate) advice: Option<String>,
    pub(crate) container: usize,
}

pub(crate) struct Containers<'a> {
    task: &'a LaunchedTask,
    pub(crate) all: Vec<(&'a ContainerSpec, ContainerObservation)>,
    edges: Vec<Edge>,
    reported: Vec<bool>,
    pub(crate) findings: Vec<Finding>,
}

type Assessment = (Condition, String, Option<String>);

fn failed(text: impl Into<String>, advice: &str) -> Assessment {
    (Condition::Failed, text.into(), (!advice.is_empty()).then(|| advice.to_owned()))
}

fn goal(condition: Awaited) -> &'static str {
    match condition {
        Awaited::Create => "to be created",
        Awaited::Start => "to start",
        Awaited::Complete => "to exit",
        Awaited::Success => "to exit with code 0",
        Awaited::Healthy => "to be healthy",
    }
}

/// Explains why a container never started, from the `Name: detail` reason that the agent writes as ECS does.
fn never_started(reason: &str) -> Assessment {
    let (kind, detail) = reason.split_once(": ").unwrap_or(("", reason));
    let detail = detail.trim().trim_end_matches('.');
    let mentions = |words: &[&str]| words.iter().any(|word| detail.to_lowercase().contains(word));
    match kind {
        "CannotPullContainerError" if mentions(&["denied", "unauthorized", "auth"]) => failed(
            format!("could not pull its image: {detail}"),
            "Check the image's name. If it is private, set repositoryCredentials or run `docker login` on the node.",
        ),
        "CannotPullContainerError" => failed(
            format!("could not pull its image: {detail}"),
            "Check the image's name and tag, and that the node can reach the registry.",
        ),
        "ResourceInitializationError" => {
            let detail = detail.trim_start_matches("unable to pull secrets or registry auth: ");
            failed(format!("could not get a secret: {detail}"), "")
        }
        _ if mentions(&["already allocated", "already in use"]) => failed(
            format!("could not bind its port: {detail}"),
            "Free that port on the node, or leave hostPort out so that the node picks one.",
        ),
        _ if mentions(&["exec: ", "executable file"]) => failed(
            format!("could not run its command: {detail}"),
            "Check that the program in entryPoint or command is in the image, and is executable.",
        ),
        _ => failed(format!("could not be started: {detail}"), ""),
    }
}

const MEMORY_ADVICE: &str = "Raise its memory limit, or make it use less.";

fn ran_out_of_memory(limit: Option<u32>) -> String {
    format!(
        "ran out of memory{}",
        limit.map(|limit| format!(" at its limit of {limit} MiB")).unwrap_or_default()
    )
}

fn exited(observed: &ContainerObservation, memory_limit: Option<u32>) -> Assessment {
    let reason = observed.reason.as_deref().unwrap_or("its node gave no reason");
    let Some(code) = observed.exit_code else {
        return failed(format!("is gone, with no exit code: {reason}"), "");
    };
    if reason.starts_with("OutOfMemoryError") {
        let outcome = match code {
            137 => " and was killed (exit code 137)".to_owned(),
            _ => format!(", had a process killed, and then exited with code {code}"),
        };
        return failed(ran_out_of_memory(memory_limit) + &outcome, MEMORY_ADVICE);
    }
    let (meaning, advice) = match code {
        0 => return (Condition::Fine, "exited with code 0".to_owned(), None),
        126 => (
            ", which means that a command could not be executed",
            "Check that the program is executable, and built for the node's architecture.",
        ),
        127 => (
            ", which means that a command was not found",
            "Check the spelling of the command, and that the image has it on its PATH.",
        ),
        134 => (", which means that it aborted (SIGABRT)", ""),
        137 => (
            ", which means that it was killed (SIGKILL)",
            "Stowline did not kill it. See whether the node itself ran out of memory, in `dmesg` there.",
        ),
        139 => (", which means a segmentation fault (SIGSEGV)", ""),
        143 => (", which means that something other than Stowline told it to stop (SIGTERM)", ""),
        _ => ("", ""),
    };
    failed(format!("exited with code {code}{meaning}"), advice)
}

fn pending(spec: &ContainerSpec, observed: &ContainerObservation) -> Assessment {
    let timeline = &observed.timeline;
    let reason = observed.reason.as_deref().unwrap_or_default();
    // A start that was given up stays pending until the engine has confirmed that nothing runs.
    if reason.split_once(": ").is_some_and(|(kind, _)| kind.ends_with("Error") && !kind.contains(' ')) {
        return never_started(reason);
    }
    let awaits_handover = reason.starts_with("Waiting for task ") && timeline.pull_stopped_at.is_some();
    let text = match pull::read(reason) {
        Some((progress, _)) => format!("is pulling {}: {progress}", spec.image),
        None if awaits_handover => reason.replacen("Waiting", "is waiting", 1),
        None if timeline.pull_stopped_at.is_some() => "is being created and started".to_owned(),
        None if timeline.pull_started_at.is_some() => format!("is pulling {}", spec.image),
        None => "is about to start".to_owned(),
    };
    (Condition::Waiting, text, None)
}

/// Explains a container that is running, or that ran until its task stopped it.
fn ran(spec: &ContainerSpec, observed: &ContainerObservation) -> Assessment {
    let is_not_healthy = spec.health_check.is_some() && observed.health != Health::Healthy;
    let lacks_program = observed.health_output.as_deref().is_some_and(health_output::lacks_program);
    let advice = if lacks_program {
        "The health check runs inside the container, so its program must be in the image, and be executable."
    } else {
        "Fix what the health check reports. If the container is only slow to start, raise the check's \
         startPeriod, and its startTimeout if it has one."
    };
    match (observed.status == ContainerStatus::Stopped, observed.health) {
        (false, Health::Unhealthy) => failed("is failing its health check", advice),
        (true, Health::Unhealthy) => failed("failed its health check", advice),
        (true, _) if is_not_healthy => failed("did not pass its health check in time", advice),
        (true, _) => failed("did not finish in time", "If it only needs longer, raise its startTimeout."),
        (false, _) if is_not_healthy => (
            Condition::Waiting,
            "has not passed its health check yet".to_owned(),
            lacks_program.then(|| advice.to_owned()),
        ),
        (false, _) if observed.restarts > 0 => (
            Condition::Fine,
            format!("is running, after {}", counted(observed.restarts as usize, "restart")),
            None,
        ),
        (false, _) => (Condition::Fine, "is still running".to_owned(), None),
    }
}

impl<'a> Containers<'a> {
    pub(crate) fn of(task: &'a LaunchedTask) -> Self {
        let all = Vec::from_iter(render::containers(task));
        Self {
            task,
            reported: vec![false; all.len()],
            all,
            edges: task.launch.spec.edges(),
            findings: Vec::new(),
        }
    }

    pub(crate) fn name(&self, index: usize) -> &'a str {
        &self.all[index].0.name
    }

    /// Tells whether the edge holds its waiter back now, or is the one that the agent gave up on.
    fn blocks(&self, edge: &Edge) -> bool {
        let (waiter, (spec, observed)) = (&self.all[edge.waiter].1, &self.all[edge.dependency]);
        if waiter.status != ContainerStatus::Pending {
            let named = format!("dependency graph: {}:{} ", spec.name, edge.condition.as_str());
            return waiter.reason.as_ref().is_some_and(|reason| reason.contains(&named));
        }
        let started = observed.timeline.started_at.is_some();
        let completed = started && observed.status == ContainerStatus::Stopped;
        !match edge.condition {
            Awaited::Create => observed.runtime_id.is_some(),
            Awaited::Start => started,
            Awaited::Complete => completed,
            Awaited::Success => completed && observed.exit_code == Some(0),
            Awaited::Healthy => observed.timeline.healthy_at.is_some(),
        }
    }

    /// Tells whether another container is held back by this one, so that its trace leads here.
    pub(crate) fn is_awaited(&self, index: usize) -> bool {
        self.edges.iter().any(|edge| edge.dependency == index && self.blocks(edge))
    }

    fn assess(&self, index: usize) -> Assessment {
        let (spec, observed) = &self.all[index];
        let memory_limit = spec.memory.or(self.task.launch.spec.memory).map(|limit| limit.0);
        match (observed.status, observed.timeline.started_at, observed.timeline.signalled_at) {
            (ContainerStatus::Pending, ..) => pending(spec, observed),
            (ContainerStatus::Running, ..) | (ContainerStatus::Stopped, Some(_), Some(_)) => {
                let (condition, text, advice) = ran(spec, observed);
                if observed.timeline.out_of_memory_at.is_none() {
                    return (condition, text, advice);
                }
                let text = format!(
                    "{text}. Earlier it {}, and a process was killed",
                    ran_out_of_memory(memory_limit)
                );
                (condition, text, Some(MEMORY_ADVICE.to_owned()))
            }
            (ContainerStatus::Stopped, Some(_), None) => exited(observed, memory_limit),
            (ContainerStatus::Stopped, None, _) => {
                never_started(observed.reason.as_deref().unwrap_or("its task stopped first"))
            }
        }
    }

    fn add_finding(&mut self, index: usize, text: &str) {
        self.findings.push(Finding {
            text: format!("{text}."),
            task: Some(self.task.task.id.to_string()),
            container: Some(self.name(index).to_owned()),
            health_output: health_output::evidence(&self.all[index].1).map(str::to_owned),
            log_lines: Vec::new(),
        });
    }

    /// Adds a finding for each container on the way, and returns the worst root cause. Returns `None` if this
    /// container has already been reported.
    pub(crate) fn trace(&mut self, index: usize) -> Option<Cause> {
        if std::mem::replace(self.reported.get_mut(index)?, true) {
            return None;
        }
        let name = self.name(index);
        let waits = Vec::from_iter(
            self.edges.iter().filter(|edge| edge.waiter == index && self.blocks(edge)).copied(),
        );
        if waits.is_empty() {
            let (condition, text, advice) = self.assess(index);
            let text = format!("{name} {text}");
            self.add_finding(index, &text);
            return Some(Cause { condition, text, advice, container: index });
        }
        let goals =
            waits.iter().map(|edge| format!("{} {}", self.name(edge.dependency), goal(edge.condition)));
        let verb = if self.all[index].1.status == ContainerStatus::Pending { "waits" } else { "waited" };
        self.add_finding(index, &format!("{name} {verb} for {}", Vec::from_iter(goals).join(", and for ")));
        let roots = Vec::from_iter(waits.iter().filter_map(|edge| self.trace(edge.dependency)));
        roots.into_iter().rev().max_by_key(|root| root.condition)
    }

    /// Works like [`Self::trace`], but the cause's text begins with this container.
    pub(crate) fn explain(&mut self, index: usize) -> Option<Cause> {
        let root = self.trace(index)?;
        if root.container == index {
            return Some(root);
        }
        let (condition, state) = match (self.all[index].1.status, root.condition) {
            (ContainerStatus::Stopped, _) => (Condition::Failed, "never started"),
            (_, Condition::Failed | Condition::Blocked) => (Condition::Blocked, "cannot start"),
            (_, Condition::Fine | Condition::Waiting) => (Condition::Waiting, "is waiting"),
        };
        Some(Cause {
            condition,
            text: format!("{} {state}, because {}", self.name(index), root.text),
            ..root
        })
    }
}
