//! What the manual asks of an operator after faults that Stowline does not mend by itself.

use std::collections::BTreeSet;

use stowline_control::{Control, DEFAULT_CLUSTER, GroupRemoval};
use stowline_model::capacity::NodeGroup;
use stowline_model::id::InstanceId;
use stowline_model::time::Timestamp;

use super::{Client, Outcome, TOKEN, join_token};
use crate::cloud;
use crate::judge::{Claim, node_of};
use crate::node::Node;
use crate::scene::{Name, Scene, trace};
use crate::tally::Path;

pub(crate) fn repair(
    scene: &mut Scene,
    nodes: &mut [Node],
    control: &mut Control,
    now: Timestamp,
) -> Vec<Claim> {
    let mut client = Client { scene, control, now };
    let mut outcomes = Vec::new();
    if client.scene.judge.has_rewound {
        outcomes.push(client.stop_stranded());
        client.remove_unknown_machines(nodes);
        nodes
            .iter_mut()
            .filter(|node| node.host.needs_token && !node.is_gone)
            .for_each(|node| client.renew_token(node));
        let held = Vec::from_iter(client.control.groups().filter(|group| group.held).cloned());
        outcomes.extend(held.into_iter().map(|group| client.confirm(group)));
    }
    for service in client.services() {
        let is_gone =
            |id: InstanceId| {
                client.scene.store.instance(id).is_none_or(|instance| {
                    instance.deregistered_at.is_some() || nodes[node_of(instance)].is_gone
                })
            };
        let tasks = client.scene.store.live_tasks().filter(|(_, launch)| launch.group == service.group());
        let homes = service.data.homes.iter().map(|home| home.instance);
        if service.storage().is_some()
            && tasks.filter_map(|(task, _)| task.placed_on()).chain(homes).any(is_gone)
        {
            outcomes.push(client.release(&service));
        }
    }
    outcomes.into_iter().flat_map(|outcome| client.claims(outcome)).collect()
}

impl Client<'_> {
    pub(super) fn stop_stranded(&mut self) -> Outcome {
        let stranded = self.control.stranded_in(self.control.cluster(DEFAULT_CLUSTER).ok()?);
        let tasks: BTreeSet<_> = stranded.map(|(_, stranded)| stranded.task).collect();
        for &task in &tasks {
            trace!(self.scene, "client stops the stranded {}", Name::Task(task));
            self.scene.judge.unwanted.insert(task);
        }
        Some(self.control.stop_stranded(DEFAULT_CLUSTER, &tasks).map(|_| Vec::new()))
    }

    /// Removes the machines whose launch or whose joining was in the commits that the store has lost.
    fn remove_unknown_machines(&mut self, nodes: &mut [Node]) {
        let scene = &mut *self.scene;
        let unknown = scene.cloud.launched().filter(|(_, vm)| {
            vm.node.is_some_and(|node| nodes[node].host.needs_token)
                || scene.store.machines().all(|machine| machine.client_token != vm.client_token)
        });
        for index in Vec::from_iter(unknown.map(|(index, _)| index)) {
            trace!(scene, "client removes m{index} by hand");
            cloud::destroy(scene, nodes, index);
        }
    }

    /// Repeats the last request about a group, which lets it remove machines again.
    fn confirm(&mut self, group: NodeGroup) -> Outcome {
        trace!(self.scene, "client confirms {}", group.spec.name);
        match group.deleted_at {
            Some(_) => self.delete_group(group.spec.name, GroupRemoval::StopTasks),
            None => Some(self.control.put_group(group.spec, None, self.now).map(|()| Vec::new())),
        }
    }

    fn renew_token(&mut self, node: &mut Node) {
        trace!(self.scene, "client gives {} a new token", Name::Node(node.host.index));
        self.scene.saw(Path::Rejoined);
        let token = format!("{TOKEN}{}", self.scene.now);
        self.control
            .create_token(join_token(token.clone(), self.now))
            .expect("the default cluster takes a token");
        node.restart_with(self.scene, token);
    }
}
