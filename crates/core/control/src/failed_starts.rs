//! Decides whether a failed start was the fault of the task or of its node.
//!
//! An agent says so where it can tell. Otherwise the failure is unattributed, and the next task of that definition goes
//! to another node. If it starts there, the first node is set aside. If it fails on several nodes, or has nowhere
//! else to go, the failures count against its deployment. None of this is stored.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::Fault;
use stowline_model::record::{Launch, LaunchedTask};
use stowline_model::spec::TaskSpec;
use stowline_model::time::Timestamp;
use stowline_placement::{Placement, Request};

use crate::health::one_line;
use crate::timers::Timer;
use crate::{Control, InstanceState};

/// A definition that fails on this many nodes is at fault itself.
const NODES_THAT_FAULT_DEFINITION: usize = 3;
const MAX_UNATTRIBUTED_FAILURES: usize = 1000;
/// A failure is kept for longer than the longest back-off, so that a service's next try still finds it.
const UNATTRIBUTED_RETENTION: Duration = Duration::from_secs(600);
/// A node is tried again after this long, and after twice as long each time that it fails again.
const FIRST_SET_ASIDE_TIME: Duration = Duration::from_secs(60);
const LONGEST_SET_ASIDE_TIME: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(crate) struct SetAside {
    /// The reason is present while the node is set aside.
    pub(crate) reason: Option<String>,
    /// The node has been set aside this many times since it last started a task.
    rounds: u32,
}

impl InstanceState {
    /// Returns whether the node is impaired, or has been set aside and has started nothing since.
    pub(crate) fn is_known_broken(&self) -> bool {
        self.set_aside.rounds > 0 || self.impairments().next().is_some()
    }
}

pub(crate) struct FailedStart {
    task: TaskId,
    launch: Arc<Launch>,
    instance: InstanceId,
    reason: String,
    at: Timestamp,
    /// The newest task had this sequence number at the time. A task with a higher one is a later try.
    newest_task: u64,
    /// The failure has been counted against its deployment.
    counted: bool,
}

impl FailedStart {
    fn is_of(&self, spec: &TaskSpec) -> bool {
        (&self.launch.spec.family, self.launch.spec.revision) == (&spec.family, spec.revision)
    }
}

impl Control {
    /// Deals with a task that has ended, or is ending, without having run.
    pub(crate) fn start_failed(&mut self, id: TaskId, fault: Option<Fault>, reason: &str, now: Timestamp) {
        let Some(live) = self.task(id) else { return };
        let (instance, launch) = (live.task.instance, Arc::clone(&live.launch));
        let Some(node) = self.instances.get(&instance) else { return };
        let others = self.clusters[&launch.cluster].supervised - usize::from(node.is_supervised());
        let is_broken = node.is_known_broken();
        let fault = match fault {
            // A restored task that its node no longer has was never tried.
            None if others == 0 || live.task.restored => Some(Fault::Task),
            None if is_broken => Some(Fault::Node),
            None if self.has_running_peer(live) => match self.is_daemon(&launch) {
                false => Some(Fault::Node),
                // A daemon tries every node, so one whose port is taken here and there would set them all aside.
                true if self.has_started_since_deployment(node, &launch) => Some(Fault::Task),
                true => {
                    self.back_off_after_failure(id, now);
                    return;
                }
            },
            known => known,
        };
        match fault {
            Some(Fault::Task) => self.record_failure(id, now),
            Some(Fault::Node) => {
                // As the last usable node it would otherwise be tried again without a pause.
                if is_broken || others == 0 {
                    self.back_off_after_failure(id, now);
                }
                self.set_aside(instance, reason, now);
            }
            None => {
                self.back_off_after_failure(id, now);
                let (reason, newest_task) = (one_line(reason), self.counters.task);
                self.record_unattributed_failure(FailedStart {
                    task: id,
                    launch,
                    instance,
                    reason,
                    at: now,
                    newest_task,
                    counted: false,
                });
            }
        }
    }

    /// Returns whether a task of the same deployment runs on another node, and was started under the same conditions.
    fn has_running_peer(&self, LaunchedTask { task, launch }: &LaunchedTask) -> bool {
        let Some(service) = launch.owner.and_then(|owner| self.services.get(&owner.service)) else {
            return false;
        };
        // A daemon cannot try another node, so an older task has to do.
        let is_recent = |peer: &&LaunchedTask| peer.launch.key >= launch.key || self.is_daemon(launch);
        let peers = service.tasks.iter().rev().filter_map(|&id| self.task(id));
        peers.take_while(is_recent).any(|peer| {
            peer.launch.owner == launch.owner
                && peer.task.running_at.is_some()
                && peer.task.instance != task.instance
        })
    }

    /// Returns whether the node has started another task since this launch's deployment began, and so works.
    fn has_started_since_deployment(&self, node: &InstanceState, launch: &Launch) -> bool {
        let Some(deployment) = self.deployment_of(launch) else { return false };
        let mut starts = node.tasks.iter().filter_map(|&id| self.task(id)?.task.running_at);
        starts.any(|at| at > deployment.created_at)
    }

    fn record_unattributed_failure(&mut self, failed: FailedStart) {
        let Some(cluster) = self.clusters.get_mut(&failed.launch.cluster) else { return };
        let (unattributed, now) = (&mut cluster.unattributed_failures, failed.at);
        unattributed.retain(|failure| now < failure.at + UNATTRIBUTED_RETENTION);
        let earlier = || unattributed.iter().filter(|failure| failure.is_of(&failed.launch.spec));
        let nodes: BTreeSet<_> = earlier().map(|failure| failure.instance).chain([failed.instance]).collect();
        let is_retry = |failure: &FailedStart| {
            failure.instance == failed.instance && failure.newest_task < failed.task.sequence()
        };
        let is_definition_at_fault =
            nodes.len() >= NODES_THAT_FAULT_DEFINITION.min(cluster.supervised) || earlier().any(is_retry);

        let spec = Arc::clone(&failed.launch.spec);
        if unattributed.len() == MAX_UNATTRIBUTED_FAILURES {
            unattributed.remove(0);
        }
        unattributed.push(failed);
        let mut owed = Vec::new();
        for it in unattributed
            .iter_mut()
            .filter(|failure| is_definition_at_fault && !failure.counted && failure.is_of(&spec))
        {
            it.counted = true;
            owed.extend(it.launch.owner.map(|owner| (owner, it.task)));
        }
        owed.into_iter().for_each(|(owner, task)| self.count_failure(owner, task, now));
    }

    /// Deals with a task that has started. That clears its node, and shows that the nodes where its definition has just
    /// failed were at fault.
    pub(crate) fn start_succeeded(&mut self, instance: InstanceId, launch: &Launch, now: Timestamp) {
        if let Some(node) = self.instances.get_mut(&instance)
            && std::mem::take(&mut node.set_aside).reason.is_some()
        {
            self.index_health(instance);
        }
        let Some(cluster) = self.clusters.get_mut(&launch.cluster) else { return };
        let unattributed = &mut cluster.unattributed_failures;
        unattributed.retain(|failure| failure.instance != instance || failure.counted);
        let settled =
            |failure: &mut FailedStart| failure.is_of(&launch.spec) && failure.launch.key <= launch.key;
        let settled: Vec<_> = unattributed.extract_if(.., settled).collect();
        // What failed everywhere and now works, such as a registry, was no node's fault.
        let faults_other_nodes = !self.is_daemon(launch);
        for failed in settled.into_iter().filter(|failure| faults_other_nodes && !failure.counted) {
            self.set_aside(failed.instance, &failed.reason, now);
        }
    }

    fn set_aside(&mut self, id: InstanceId, reason: &str, now: Timestamp) {
        let Some(SetAside { reason: held, rounds }) =
            self.instances.get_mut(&id).map(|node| &mut node.set_aside)
        else {
            return;
        };
        if held.replace(one_line(reason)).is_none() {
            let rest =
                FIRST_SET_ASIDE_TIME.saturating_mul(1 << (*rounds).min(16)).min(LONGEST_SET_ASIDE_TIME);
            *rounds += 1;
            self.timers.set(Timer::RetryNode(id), now + rest);
        }
        self.index_health(id);
    }

    /// Lets the node take tasks again, since only a start can show that it works.
    pub(crate) fn end_set_aside(&mut self, id: InstanceId) {
        if self.instances.get_mut(&id).is_some_and(|node| node.set_aside.reason.take().is_some()) {
            self.index_health(id);
        }
    }

    /// Returns the nodes on which this definition has lately failed to start, for a cause that may be theirs.
    pub(crate) fn suspect_nodes(
        &self,
        cluster: &str,
        spec: &TaskSpec,
        now: Timestamp,
    ) -> BTreeSet<InstanceId> {
        let unattributed =
            self.clusters.get(cluster).into_iter().flat_map(|cluster| &cluster.unattributed_failures);
        unattributed
            .filter(|failure| failure.is_of(spec) && now < failure.at + UNATTRIBUTED_RETENTION)
            .map(|failure| failure.instance)
            .collect()
    }

    /// Places tasks, and uses the suspect nodes last. A broken node would otherwise draw them all, as the emptiest.
    pub(crate) fn place_avoiding(
        &mut self,
        cluster: &str,
        request: &Request,
        count: usize,
        suspect_nodes: &BTreeSet<InstanceId>,
    ) -> Placement {
        let mut rng = self.rng.fork();
        let Some(fleet) = self.clusters.get_mut(cluster).map(|cluster| &mut cluster.fleet) else {
            return Placement::default();
        };
        if suspect_nodes.is_empty() {
            return fleet.place(request, count as u32, &mut rng);
        }
        let elsewhere = fleet.place_without(request, count as u32, suspect_nodes, &mut rng);
        let mut rest = fleet.place(request, (count - elsewhere.len()) as u32, &mut rng);
        rest.instances.extend(elsewhere);
        rest
    }
}
