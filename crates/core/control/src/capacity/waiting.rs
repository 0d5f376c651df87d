//! Tasks that are PROVISIONING: they have no instance yet, and a node group is growing for them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use stowline_model::capacity::Wait;
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::observation::{Stop, StopCode};
use stowline_model::record::LaunchedTask;
use stowline_model::time::Timestamp;
use stowline_placement::{PlacementFailure, Request, reason};

use super::{Pool, seconds};
use crate::Control;
use crate::timers::Timer;

/// Every change in a cluster has each of its queues tried, so they must be few.
const MAX_QUEUES: usize = 500;
/// One step places at most this many tasks. The rest follow in the next step.
const MAX_PLACED: usize = 2000;

/// A queue holds waiting tasks that placement cannot tell apart, oldest first.
pub(crate) struct Queue {
    provider: Arc<str>,
    request: Request,
    tasks: BTreeSet<TaskId>,
}

impl Queue {
    /// Tasks that need a node each go first, and then the large ones, as the rest fit round them. New
    /// nodes are counted and filled in this one order, so the count comes out right.
    fn precedence(&self) -> impl Ord + use<> {
        let demand = self.request.demand();
        let one_to_a_node = self.request.source().distinct_instance || !demand.ports.is_empty();
        Reverse((one_to_a_node, demand.gpus, demand.memory, demand.cpu))
    }
}

fn refusal(reason: &'static str, detail: String) -> PlacementFailure {
    PlacementFailure { instance: InstanceId::UNPLACED, reason, detail }
}

impl Control {
    /// Returns the group that would grow for a task of one of the cluster's own providers, or why none would.
    fn group_to_scale_out(
        &mut self,
        cluster: &str,
        name: &str,
        task: &Request,
        now: Timestamp,
    ) -> Result<String, PlacementFailure> {
        if let Some((group, _)) =
            self.scalable_group(cluster, name).filter(|(group, _)| group.spec.maximum > 0)
        {
            let group = group.spec.name.clone();
            return self.new_node_refusal(&group, task, now).map_or(Ok(group), Err);
        }
        let group = self.capacity.providers.get(name).map_or("", |provider| &provider.group);
        let why = match self.active_group(group).map(|group| &group.spec) {
            Err(_) => format!("there is no node group {group}"),
            Ok(it) if it.cluster != cluster => format!("node group {group} is in cluster {}", it.cluster),
            Ok(it) if it.maximum == 0 => format!("node group {group} has a maximum of 0"),
            Ok(_) => "its managed scaling is off".to_owned(),
        };
        let detail = format!("Capacity provider {name} has no node for the task, and does not scale: {why}.");
        Err(refusal(reason::CAPACITY, detail))
    }

    /// Returns what a pool's task would wait with, or why it may not wait. A pool with a built-in provider or none
    /// gives `None`.
    pub(crate) fn wait_in(
        &mut self,
        cluster: &str,
        pool: &Pool,
        now: Timestamp,
    ) -> Option<Result<Arc<Wait>, PlacementFailure>> {
        let provider = pool.own_provider()?;
        let queues = &self.clusters.get(cluster)?.queues;
        if queues.len() >= MAX_QUEUES && !queues.iter().any(|queue| queue.request.is_like(&pool.request)) {
            let detail = format!("A cluster can have at most {MAX_QUEUES} kinds of task in PROVISIONING.");
            return Some(Err(refusal(reason::CAPACITY, detail)));
        }
        Some(self.group_to_scale_out(cluster, provider, &pool.request, now).map(|group| {
            let limit = self.group(&group).map_or(0, |group| group.spec.wait_seconds);
            Arc::new(Wait {
                rules: pool.request.source().clone(),
                until: now + seconds(limit),
                reason: format!("Waiting for a node of group {group} (capacity provider {provider})").into(),
            })
        }))
    }

    /// Returns why a provider's waiting tasks will get no new node.
    pub fn scale_out_blocker(&self, provider: &str) -> Option<&str> {
        self.capacity.groups.get(&self.capacity.providers.get(provider)?.group)?.scale_out_blocker.as_deref()
    }

    pub(crate) fn mark_queues_dirty(&mut self, cluster: &str) {
        if self.clusters.get(cluster).is_some_and(|cluster| !cluster.queues.is_empty()) {
            self.capacity.dirty_queues.insert(cluster.to_owned());
        }
    }

    pub(crate) fn enqueue(&mut self, LaunchedTask { task, launch }: &LaunchedTask) {
        let (Some(wait), Some(provider)) = (&task.wait, &task.capacity_provider) else { return };
        self.timers.set(Timer::GiveUpWaiting(task.id), wait.until);
        let Some(cluster) = self.clusters.get_mut(&launch.cluster) else { return };
        let alike = |Queue { provider: other, request, .. }: &&mut Queue| {
            (other, request.group(), request.demand(), request.source())
                == (provider, &launch.group, &launch.demand, &wait.rules)
        };
        if let Some(queue) = cluster.queues.iter_mut().find(alike) {
            queue.tasks.insert(task.id);
        } else if let Ok(request) = Request::new(launch.demand.clone(), &launch.group, &wait.rules) {
            let request = request.within(&[provider]);
            cluster.queues.push(Queue { provider: Arc::clone(provider), request, tasks: [task.id].into() });
            cluster.queues.sort_by_key(Queue::precedence);
        }
    }

    pub(crate) fn dequeue(&mut self, cluster: &str, id: TaskId) {
        self.timers.cancel(&Timer::GiveUpWaiting(id));
        let Some(state) = self.clusters.get_mut(cluster) else { return };
        let Some(at) = state.queues.iter_mut().position(|queue| queue.tasks.remove(&id)) else { return };
        let provider = Arc::clone(&state.queues[at].provider);
        state.queues.retain(|queue| !queue.tasks.is_empty());
        self.mark_provider_group_dirty(&provider);
    }

    fn mark_provider_group_dirty(&mut self, provider: &str) {
        if let Some(group) = self.capacity.providers.get(provider).map(|provider| provider.group.clone()) {
            self.mark_group_dirty(&group);
        }
    }

    /// Places the tasks that fit, and fails those that no new node could take.
    pub(super) fn place_waiting(&mut self, name: &str, now: Timestamp) {
        let queues = self.clusters.get(name).into_iter().flat_map(|cluster| &cluster.queues);
        let barred = Vec::from_iter(queues.map(|queue| self.nodes_with_writers(&queue.tasks)));
        let Some(cluster) = self.clusters.get_mut(name) else { return };
        let (mut placed, mut left) = (Vec::new(), Vec::new());
        for (queue, barred) in cluster.queues.iter().zip(barred) {
            let count = queue.tasks.len().min(MAX_PLACED - placed.len());
            let instances = cluster.fleet.place_without(&queue.request, count as u32, &barred, &mut self.rng);
            if instances.len() < count {
                left.push((Arc::clone(&queue.provider), queue.request.clone()));
            }
            placed.extend(queue.tasks.iter().copied().zip(instances));
        }
        cluster.placing = placed.len() == MAX_PLACED;
        if cluster.placing {
            self.capacity.dirty_queues.insert(name.to_owned());
        }
        for (id, instance) in placed {
            self.dequeue(name, id);
            self.assign(id, instance, now);
        }
        for (provider, request) in left {
            self.mark_provider_group_dirty(&provider);
            let Err(failure) = self.group_to_scale_out(name, &provider, &request, now) else { continue };
            let queues = self.clusters.get(name).into_iter().flat_map(|cluster| &cluster.queues);
            let tasks = queues.filter(|queue| queue.request.is_like(&request)).flat_map(|queue| &queue.tasks);
            for id in Vec::from_iter(tasks.take(MAX_PLACED).copied()) {
                self.fail_waiting(id, format!("{}: {}", failure.reason, failure.detail), now);
            }
        }
    }

    fn fail_waiting(&mut self, id: TaskId, reason: String, now: Timestamp) {
        self.record_failure(id, now);
        self.request_stop(id, Stop { code: StopCode::TaskFailedToStart, reason }, now);
    }

    pub(crate) fn give_up_waiting(&mut self, id: TaskId, now: Timestamp) {
        let Some(LaunchedTask { task, .. }) = self.task(id) else { return };
        let (Some(wait), Some(provider)) = (&task.wait, &task.capacity_provider) else { return };
        let group = self.capacity.providers.get(&**provider).map_or("", |provider| &provider.group);
        let why = self.scale_out_blocker(provider).map(str::to_owned);
        let why = why.unwrap_or_else(|| format!("see the events of node group {group}"));
        let waited = wait.until.since(task.created_at).as_secs();
        let reason =
            format!("Capacity provider {provider} had no node for the task within {waited} s: {why}");
        self.fail_waiting(id, reason, now);
    }

    /// Returns how many new nodes of a group would hold the tasks that wait for it.
    pub(super) fn nodes_needed(&mut self, group: &str, now: Timestamp) -> usize {
        let (Ok(record), Some(provider)) = (self.group(group), self.provider_of_group(group)) else {
            return 0;
        };
        let queues = self.clusters.get(&record.spec.cluster).into_iter().flat_map(|cluster| &cluster.queues);
        let queues = queues.filter(|queue| *queue.provider == provider.name);
        let mut left: Vec<_> =
            queues.map(|queue| (queue.request.clone(), queue.tasks.len() as u32)).collect();
        let (maximum, mut nodes) = (record.spec.maximum as usize, 0);
        while !left.is_empty() && nodes <= maximum {
            let taken = self.try_node(group, now, |node| {
                Vec::from_iter(left.iter().map(|(request, count)| node.fill(request, *count)))
            });
            let taken = taken.unwrap_or_default();
            // Further nodes fill in the same way until a kind of task runs short.
            let alike = left.iter().zip(&taken).filter_map(|((_, count), &taken)| count.checked_div(taken));
            let Some(alike) = alike.min() else { break };
            nodes += alike as usize;
            left.iter_mut().zip(taken).for_each(|((_, count), taken)| *count -= taken * alike);
            left.retain(|(_, count)| *count > 0);
        }
        nodes
    }
}
