//! The engine's pause containers. A task's first create starts its pause container, which never starts again.

use std::net::Ipv4Addr;

use stowline_lifecycle::Exit;
use stowline_lifecycle::supervisor::Reply;
use stowline_model::id::TaskId;
use stowline_model::observation::TaskNetwork;
use stowline_model::spec::{NetworkMode, TaskSpec};

use super::calls::{CallResult, Caller};
use super::engine::{Engine, KILLED};
use crate::judge;
use crate::scene::{Name, Scene, trace};

#[derive(Default)]
pub(crate) struct PauseContainer {
    exit_code: Option<i32>,
    waiters: Vec<Caller>,
}

impl PauseContainer {
    pub(crate) const fn is_running(&self) -> bool {
        self.exit_code.is_none()
    }
}

fn exited(code: Option<i32>) -> CallResult {
    Ok(Reply::Exited(Exit { code, ..Exit::default() }))
}

impl Engine {
    /// Starts the task's pause container if it needs one. Returns whether its other containers can be made and started.
    pub(super) fn prepare_sandbox(&mut self, task: TaskId, spec: &TaskSpec) -> bool {
        !spec.shares_namespaces() || self.pause_containers.entry(task).or_default().is_running()
    }

    pub(super) fn read_network(spec: &TaskSpec) -> Reply {
        if spec.network_mode != NetworkMode::Awsvpc {
            return Reply::Done;
        }
        let (address, mac_address) = (Ipv4Addr::new(203, 0, 113, 2), String::new());
        Reply::Network(TaskNetwork { address, prefix_length: 24, gateway: None, mac_address })
    }

    pub(super) fn wait_for_pause(&mut self, task: TaskId, caller: Caller) -> Option<CallResult> {
        match self.pause_containers.get_mut(&task) {
            Some(pause) if pause.is_running() => {
                pause.waiters.push(caller);
                None
            }
            pause => Some(exited(pause.and_then(|pause| pause.exit_code))),
        }
    }

    pub(super) fn release_sandbox(&mut self, scene: &mut Scene, task: TaskId) {
        if self.pause_containers.get(&task).is_some_and(PauseContainer::is_running) {
            judge::pause_released(scene, self.node, task);
            self.end_pause(scene, task, KILLED);
        }
    }

    /// Ends a pause container through no doing of the agent's.
    pub(super) fn kill_pause(&mut self, scene: &mut Scene, task: TaskId, code: i32) {
        if self.pause_containers.get(&task).is_some_and(PauseContainer::is_running) {
            judge::pause_died(scene, self.node, task);
            self.end_pause(scene, task, code);
        }
    }

    fn end_pause(&mut self, scene: &mut Scene, task: TaskId, code: i32) {
        let Some(pause) = self.pause_containers.get_mut(&task) else { return };
        trace!(scene, "{} {}/pause EXITS with {code}", Name::Node(self.node), Name::Task(task));
        pause.exit_code = Some(code);
        let waiters = std::mem::take(&mut pause.waiters);
        self.notify(scene, waiters, &exited(Some(code)));
    }
}
