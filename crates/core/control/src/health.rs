//! Node health: what agents say of their engines and disks, and what follows from it.
//!
//! None of it is stored. An agent says it again whenever it connects.

use stowline_model::id::InstanceId;
use stowline_model::node::NodeHealth;
use stowline_model::time::Timestamp;

use crate::timers::Timer;
use crate::{Control, InstanceState, LinkId};

const MAX_REASON_BYTES: usize = 400;

/// `Impairment` is what is wrong with a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Impairment<'a> {
    pub kind: ImpairmentKind,
    /// The reason is one line, in the node's words.
    pub reason: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImpairmentKind {
    /// The node gets no task, and its service tasks are replaced as for a lost node.
    Engine,
    /// The node gets no task, and keeps those that it has.
    Disk,
    /// The node is set aside: it gets only the tasks that no other working node suits.
    FailedStarts,
}

/// Cuts a node's words to one short line, since they are shown in events, pages and terminals.
pub(crate) fn one_line(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_REASON_BYTES)].replace(char::is_control, " ")
}

impl InstanceState {
    /// Returns the node's impairments, the gravest first. For a node that is not connected, they are the last that were
    /// known.
    pub fn impairments(&self) -> impl Iterator<Item = Impairment<'_>> {
        let reasons = [
            (ImpairmentKind::Engine, &self.health.engine),
            (ImpairmentKind::Disk, &self.health.disk),
            (ImpairmentKind::FailedStarts, &self.set_aside.reason),
        ];
        reasons.into_iter().filter_map(|(kind, reason)| Some(Impairment { kind, reason: reason.as_deref()? }))
    }

    /// Returns whether the server's knowledge of the node's tasks is current, because its agent is connected and can
    /// see them.
    pub fn is_supervised(&self) -> bool {
        self.link.is_some() && self.health.engine.is_none()
    }
}

impl Control {
    pub fn report_health(&mut self, link: LinkId, id: InstanceId, health: NodeHealth, now: Timestamp) {
        if self.is_current_link(link, id) {
            self.set_health(id, health, now);
        }
    }

    pub(crate) fn set_health(&mut self, id: InstanceId, mut health: NodeHealth, now: Timestamp) {
        let Some(node) = self.instances.get_mut(&id) else { return };
        for reason in [&mut health.engine, &mut health.disk].into_iter().flatten() {
            *reason = one_line(reason);
        }
        health.unreachable.retain(|task| node.tasks.contains(task));
        let was_supervised = node.is_supervised();
        let before = std::mem::replace(&mut node.health, health);
        let after = &node.health;
        if (&before.engine, &before.disk) == (&after.engine, &after.disk) {
            return;
        }
        let engine_down = (before.engine.is_some(), after.engine.is_some());
        if after.engine.is_none() && after.disk.is_none() {
            // The fault that has just ended explains the starts that it failed.
            node.set_aside = Default::default();
        }
        self.supervision_changed(id, was_supervised);
        match engine_down {
            (false, true) => self.timers.set(Timer::EngineLost(id), now + self.limits.lost_after),
            (true, false) => {
                self.timers.cancel(&Timer::EngineLost(id));
                self.cancel_loss(id, now);
            }
            _ => {}
        }
        self.index_health(id);
    }

    /// Passes the node's health on to placement, and to the services that the change may concern.
    pub(crate) fn index_health(&mut self, id: InstanceId) {
        let Some(node) = self.instances.get(&id) else { return };
        let impaired = node.health.engine.as_deref().or(node.health.disk.as_deref());
        if let Some(cluster) = self.clusters.get_mut(&node.record.cluster) {
            cluster.fleet.set_health(id, impaired, node.set_aside.reason.as_deref());
        }
        self.instance_changed(id);
    }

    /// Keeps the counts of supervised nodes and of each service's unsupervised tasks.
    pub(crate) fn supervision_changed(&mut self, id: InstanceId, was_supervised: bool) {
        let Some(node) = self.instances.get(&id).filter(|node| node.is_supervised() != was_supervised) else {
            return;
        };
        let gained = if was_supervised { -1 } else { 1 };
        if let Some(cluster) = self.clusters.get_mut(&node.record.cluster) {
            cluster.supervised = cluster.supervised.saturating_add_signed(gained);
        }
        for owner in node.tasks.iter().filter_map(|task| self.tasks.get(task)?.launch.owner) {
            if let Some(service) = self.services.get_mut(&owner.service) {
                service.unsupervised = service.unsupervised.saturating_add_signed(-gained);
            }
        }
    }
}
