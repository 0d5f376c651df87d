//! Tasks that run on a node although the store does not know them.
//!
//! Nothing of them is stored. What an agent has said lasts as long as its link, and it says it again on the
//! next. So an order that is lost with a link leaves the task listed.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::{MAX_STRANDED, StopOrder, StrandedTask};
use stowline_model::observation::{Stop, StopCode};

use crate::{ClusterState, Control, Error, InstanceState, LinkId};

/// The limit is above the length of any family with its revision, and of any service's name.
const MAX_NAME_BYTES: usize = 300;

pub(crate) struct Stranded {
    /// The agent is going to send a list, because it has just connected or has been told to stop a listed task.
    is_list_pending: bool,
    listed: BTreeMap<TaskId, StrandedTask>,
    /// The next message orders these tasks to stop.
    unwanted: BTreeSet<TaskId>,
}

impl Stranded {
    pub(crate) fn new(is_list_pending: bool) -> Self {
        Self { is_list_pending, listed: BTreeMap::new(), unwanted: BTreeSet::new() }
    }

    pub(crate) fn take_order(&mut self, task: TaskId) -> Option<StopOrder> {
        self.unwanted.remove(&task).then(|| {
            let reason = "Stranded task stopped by user".to_owned();
            StopOrder { task, stop: Stop { code: StopCode::UserInitiated, reason } }
        })
    }
}

impl InstanceState {
    /// Returns the node's stranded tasks. There are none while its agent is not connected.
    pub fn stranded(&self) -> impl Iterator<Item = &StrandedTask> {
        self.link.iter().flat_map(|link| link.stranded.listed.values())
    }

    /// Returns whether the node may have stranded tasks that are not listed.
    pub(crate) fn awaits_stranded_list(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.stranded.is_list_pending)
    }
}

impl Control {
    pub fn report_stranded(&mut self, link: LinkId, id: InstanceId, tasks: Vec<StrandedTask>) {
        if !self.is_current_link(link, id) {
            return;
        }
        let listed = tasks.into_iter().take(MAX_STRANDED).map(|mut stranded| {
            for name in [&mut stranded.definition, &mut stranded.service] {
                name.take_if(|name| name.len() > MAX_NAME_BYTES);
            }
            (stranded.task, stranded)
        });
        if let Some(link) = self.instances.get_mut(&id).and_then(|node| node.link.as_mut()) {
            (link.stranded.listed, link.stranded.is_list_pending) = (listed.collect(), false);
        }
        self.index_stranded(id);
        self.note_stranded_data(id);
        // A stateful service or a node group may be waiting for one of them to end.
        self.link_changed(id);
    }

    pub(crate) fn index_stranded(&mut self, id: InstanceId) {
        let Some(node) = self.instances.get(&id) else { return };
        let Some(cluster) = self.clusters.get_mut(&node.record.cluster) else { return };
        if node.awaits_stranded_list() || node.stranded().next().is_some() {
            cluster.with_stranded.insert(id);
        } else {
            cluster.with_stranded.remove(&id);
        }
    }

    pub fn stranded_in<'a>(
        &'a self,
        cluster: &'a ClusterState,
    ) -> impl Iterator<Item = (&'a InstanceState, &'a StrandedTask)> {
        let nodes = cluster.with_stranded.iter().filter_map(|&id| self.any_instance(id));
        nodes.flat_map(|node| node.stranded().map(move |stranded| (node, stranded)))
    }

    /// Has their nodes stop those of `tasks` that are stranded in the cluster, and returns them.
    pub fn stop_stranded(
        &mut self,
        cluster: &str,
        tasks: &BTreeSet<TaskId>,
    ) -> Result<Vec<(InstanceId, StrandedTask)>, Error> {
        let named =
            self.stranded_in(self.cluster(cluster)?).filter(|(_, stranded)| tasks.contains(&stranded.task));
        let found = Vec::from_iter(named.map(|(node, stranded)| (node.record.id, stranded.clone())));
        for (id, StrandedTask { task, .. }) in &found {
            if let Some(link) = self.instances.get_mut(id).and_then(|node| node.link.as_mut()) {
                link.stranded.listed.remove(task);
                link.stranded.unwanted.insert(*task);
                link.stranded.is_list_pending = true;
            }
            self.notify_agent(*id, *task);
            self.note_leftover(*id);
        }
        Ok(found)
    }
}
