//! Decides whether a failed start was the fault of the task or of its node.
//!
//! An agent says so where it can tell. Otherwise the failure is doubtful, and the next task of that definition goes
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
const NODES_THAT_CONVICT: usize = 3;
const MAX_DOUBTFUL: usize = 1000;
/// Longer than the longest back-off, so that a service's next try still finds the last one.
const DOUBT_LASTS: Duration = Duration::from_secs(600);
/// A node is tried again after this long, and after twice as long each time that it fails again.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(crate) struct SetAside {
    /// Present while the node is set aside.
    pub(crate) reason: Option<String>,
    /// How often it has been set aside since it last started a task.
    rounds: u32,
}

impl InstanceState {
    /// Whether it is impaired, or has been set aside and has started nothing since.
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
    /// The sequence number of the newest task at the time. A higher one is a later try.
    newest_task: u64,
    /// It has been counted against its deployment.
    counted: bool,
}

impl FailedStart {
    fn is_of(&self, spec: &TaskSpec) -> bool {
        (&self.launch.spec.family, self.launch.spec.revision) == (&spec.family, spec.revision)
    }
}

impl Control {
    /// The task has ended, or is ending, without having run.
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
                    self.note_failure(id, now);
                    return;
                }
            },
            known => known,
        };
        match fault {
            Some(Fault::Task) => self.blame(id, now),
            Some(Fault::Node) => {
                // As the last usable node it would otherwise be tried again without a pause.
                if is_broken || others == 0 {
                    self.note_failure(id, now);
                }
                self.set_aside(instance, reason, now);
            }
            None => {
                self.note_failure(id, now);
                let (reason, newest_task) = (one_line(reason), self.counters.task);
                self.doubt(FailedStart {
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

    /// Whether a task of the same deployment runs on another node, and was started under the same conditions.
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

    /// Whether the node has started another task since this launch's deployment began, and so works.
    fn has_started_since_deployment(&self, node: &InstanceState, launch: &Launch) -> bool {
        let Some(deployment) = self.deployment_of(launch) else { return false };
        let mut starts = node.tasks.iter().filter_map(|&id| self.task(id)?.task.running_at);
        starts.any(|at| at > deployment.created_at)
    }

    fn doubt(&mut self, failed: FailedStart) {
        let Some(cluster) = self.clusters.get_mut(&failed.launch.cluster) else { return };
        let (doubtful, now) = (&mut cluster.doubtful_starts, failed.at);
        doubtful.retain(|it| now < it.at + DOUBT_LASTS);
        let earlier = || doubtful.iter().filter(|it| it.is_of(&failed.launch.spec));
        let nodes: BTreeSet<_> = earlier().map(|it| it.instance).chain([failed.instance]).collect();
        let is_retry =
            |it: &FailedStart| it.instance == failed.instance && it.newest_task < failed.task.sequence();
        let convicted = nodes.len() >= NODES_THAT_CONVICT.min(cluster.supervised) || earlier().any(is_retry);

        let spec = Arc::clone(&failed.launch.spec);
        if doubtful.len() == MAX_DOUBTFUL {
            doubtful.remove(0);
        }
        doubtful.push(failed);
        let mut owed = Vec::new();
        for it in doubtful.iter_mut().filter(|it| convicted && !it.counted && it.is_of(&spec)) {
            it.counted = true;
            owed.extend(it.launch.owner.map(|owner| (owner, it.task)));
        }
        owed.into_iter().for_each(|(owner, task)| self.count_failure(owner, task, now));
    }

    /// The task has started, which clears its node and accuses those where its definition has just failed.
    pub(crate) fn start_succeeded(&mut self, instance: InstanceId, launch: &Launch, now: Timestamp) {
        if let Some(node) = self.instances.get_mut(&instance)
            && std::mem::take(&mut node.set_aside).reason.is_some()
        {
            self.index_health(instance);
        }
        let Some(cluster) = self.clusters.get_mut(&launch.cluster) else { return };
        let doubtful = &mut cluster.doubtful_starts;
        doubtful.retain(|it| it.instance != instance || it.counted);
        let settled = |it: &mut FailedStart| it.is_of(&launch.spec) && it.launch.key <= launch.key;
        let settled: Vec<_> = doubtful.extract_if(.., settled).collect();
        // What failed everywhere and now works, such as a registry, was no node's fault.
        let accuses = !self.is_daemon(launch);
        for failed in settled.into_iter().filter(|it| accuses && !it.counted) {
            self.set_aside(failed.instance, &failed.reason, now);
        }
    }

    fn set_aside(&mut self, id: InstanceId, reason: &str, now: Timestamp) {
        let Some(SetAside { reason: held, rounds }) = self.instances.get_mut(&id).map(|it| &mut it.set_aside)
        else {
            return;
        };
        if held.replace(one_line(reason)).is_none() {
            let rest = FIRST_REST.saturating_mul(1 << (*rounds).min(16)).min(LONGEST_REST);
            *rounds += 1;
            self.timers.set(Timer::TryAgain(id), now + rest);
        }
        self.index_health(id);
    }

    /// Only a start can show that the node works again.
    pub(crate) fn try_again(&mut self, id: InstanceId) {
        if self.instances.get_mut(&id).is_some_and(|node| node.set_aside.reason.take().is_some()) {
            self.index_health(id);
        }
    }

    /// The nodes on which this definition has lately failed to start, for a cause that may be theirs.
    pub(crate) fn suspects(&self, cluster: &str, spec: &TaskSpec, now: Timestamp) -> BTreeSet<InstanceId> {
        let doubtful = self.clusters.get(cluster).into_iter().flat_map(|it| &it.doubtful_starts);
        doubtful.filter(|it| it.is_of(spec) && now < it.at + DOUBT_LASTS).map(|it| it.instance).collect()
    }

    /// Places tasks, and uses the `suspects` last. A broken node would otherwise draw them all, as the emptiest.
    pub(crate) fn place_avoiding(
        &mut self,
        cluster: &str,
        request: &Request,
        count: usize,
        suspects: &BTreeSet<InstanceId>,
    ) -> Placement {
        let mut rng = self.rng.fork();
        let Some(fleet) = self.clusters.get_mut(cluster).map(|it| &mut it.fleet) else {
            return Placement::default();
        };
        if suspects.is_empty() {
            return fleet.place(request, count as u32, &mut rng);
        }
        let elsewhere = fleet.place_without(request, count as u32, suspects, &mut rng);
        let mut rest = fleet.place(request, (count - elsewhere.len()) as u32, &mut rng);
        rest.instances.extend(elsewhere);
        rest
    }
}
