//! What users ask of node groups.

use stowline_model::capacity::{GroupSpec, Machine, MachineState, NodeGroup};
use stowline_model::node::NodeFacts;
use stowline_model::observation::{Stop, StopCode};
use stowline_model::record::RecordKey;
use stowline_model::time::Timestamp;
use stowline_model::words::counted;

use super::{GroupState, NextDeadline};
use crate::clusters::is_name;
use crate::error::{Limited, within};
use crate::links::check_facts;
use crate::timers::Timer;
use crate::{Control, Error};

const MAX_GROUPS: usize = 1000;
/// A group's name is also the value of an attribute.
const MAX_NAME_BYTES: usize = 128;

/// `GroupRemoval` says what becomes of the machines of a group that is deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupRemoval {
    /// The machines drain and are terminated. The deletion is refused while they have tasks other than daemons.
    IfIdle,
    StopTasks,
    /// The machines are forgotten without being terminated, which suits a driver that will never work again.
    Abandon,
}

fn check_size(spec: &GroupSpec, desired: u32) -> Result<(), Error> {
    let GroupSpec { name, minimum, maximum, .. } = spec;
    if (minimum..=maximum).contains(&&desired) {
        return Ok(());
    }
    Err(Error::Capacity(format!("Node group {name} can have {minimum} to {maximum} nodes, not {desired}.")))
}

fn check_spec(spec: &GroupSpec) -> Result<(), String> {
    if !is_name(&spec.name) || spec.name.len() > MAX_NAME_BYTES {
        return Err(format!(
            "its name must be 1 to {MAX_NAME_BYTES} letters, digits, hyphens and underscores"
        ));
    }
    if spec.minimum > spec.maximum {
        return Err(format!("its minimum, {}, is above its maximum, {}", spec.minimum, spec.maximum));
    }
    if spec.join_seconds == 0 || spec.wait_seconds == 0 {
        return Err("a machine's time to join and a task's time to wait must be at least a second".to_owned());
    }
    check_facts(&NodeFacts { attributes: spec.shape.attributes.clone(), ..NodeFacts::default() })
}

impl GroupState {
    fn is_shown(&self) -> bool {
        self.record.deleted_at.is_none() || !self.machines.is_empty()
    }
}

impl Control {
    /// A deleted group is found until its last machine has gone.
    pub fn group(&self, name: &str) -> Result<&NodeGroup, Error> {
        let group = self.capacity.groups.get(name).filter(|group| group.is_shown());
        group.map(|group| &group.record).ok_or_else(|| Error::GroupNotFound(name.to_owned()))
    }

    pub(super) fn active_group(&self, name: &str) -> Result<&NodeGroup, Error> {
        let group = self.group(name)?;
        if group.deleted_at.is_some() { Err(Error::GroupBeingDeleted(name.to_owned())) } else { Ok(group) }
    }

    /// Returns the groups in the order of their names.
    pub fn groups(&self) -> impl Iterator<Item = &NodeGroup> {
        self.capacity.groups.values().filter(|group| group.is_shown()).map(|group| &group.record)
    }

    /// Returns every group, including the deleted ones that are kept in case a launch lands late.
    pub fn stored_groups(&self) -> impl Iterator<Item = &NodeGroup> {
        self.capacity.groups.values().map(|group| &group.record)
    }

    /// Returns the group's machines, oldest first.
    pub fn machines(&self, group: &str) -> impl Iterator<Item = &Machine> + use<'_> {
        self.tracked(group).map(|machine| &machine.record)
    }

    /// Returns whether a launch is failing, or a machine has failed and no node has joined since.
    pub fn is_failing(&self, group: &str) -> bool {
        self.group(group).is_ok_and(|group| group.back_off.is_some())
            || self
                .tracked(group)
                .any(|machine| machine.record.state == MachineState::Launching && machine.failed_jobs > 0)
    }

    /// Creates or replaces a group, and its cluster if that is missing. Nodes that have joined stay as
    /// they are. What was learned from them is forgotten, and so is any back-off.
    pub fn put_group(&mut self, spec: GroupSpec, desired: Option<u32>, now: Timestamp) -> Result<(), Error> {
        let name = spec.name.clone();
        check_spec(&spec).map_err(|problem| Error::Capacity(format!("Node group {name:?}: {problem}.")))?;
        within(Limited::Instances, spec.maximum as usize, self.limits.max_instances)?;
        desired.map_or(Ok(()), |desired| check_size(&spec, desired))?;
        let earlier = match self.active_group(&name) {
            Err(Error::GroupNotFound(_)) => None,
            found => Some(found?.clone()),
        };
        within(Limited::Groups, self.groups().count() + usize::from(earlier.is_none()), MAX_GROUPS)?;
        let old_cluster =
            earlier.as_ref().map(|group| group.spec.cluster.clone()).filter(|old| *old != spec.cluster);
        if let Some(cluster) = old_cluster.as_ref().filter(|_| self.machines(&name).next().is_some()) {
            return Err(Error::InUse(format!(
                "Node group {name} has machines in cluster {cluster}. Scale it to zero before moving it."
            )));
        }
        self.ensure_cluster(&spec.cluster, None, Vec::new())?;

        let cluster = spec.cluster.clone();
        // A deleted group that is still watched hands on its late launches. An abandoned one is not there.
        let created_at = self.capacity.groups.get(&name).map_or(now, |group| group.record.created_at);
        let mut record = earlier.unwrap_or_else(|| NodeGroup::new(spec.clone(), created_at));
        let old = &record.spec;
        if (&old.shape, &old.driver, &old.bootstrap) != (&spec.shape, &spec.driver, &spec.bootstrap) {
            record.revision += 1;
            // Another try at one of these would make a different machine under the same client token.
            let launching = self.machines(&name).filter(|machine| machine.state == MachineState::Launching);
            Vec::from_iter(launching.map(|machine| machine.key))
                .into_iter()
                .for_each(|key| self.terminate_machine(key, now));
        }
        record.desired = record.desired.clamp(spec.minimum, spec.maximum);
        (record.spec, record.learned, record.back_off, record.held) = (spec, None, None, false);
        self.touch(RecordKey::NodeGroup(name.clone()));
        self.add_group(record, now);
        old_cluster.into_iter().chain([cluster]).for_each(|cluster| self.refresh_potential_nodes(&cluster));
        desired.map_or(Ok(()), |desired| self.scale_group(&name, desired, now))
    }

    pub(crate) fn add_group(&mut self, record: NodeGroup, now: Timestamp) {
        let name = record.spec.name.clone();
        match self.capacity.groups.get_mut(&name) {
            Some(group) => (group.record, group.scale_out_blocker) = (record, None),
            None => {
                let group = GroupState {
                    record,
                    machines: Default::default(),
                    scale_out_blocker: None,
                    listings: Default::default(),
                };
                self.capacity.groups.insert(name.clone(), group);
            }
        }
        self.mark_group_dirty(&name);
        self.list_by(&name, now, now);
    }

    /// Sets the desired number of machines. Under managed scaling, that holds only until nodes are idle or tasks wait.
    pub fn scale_group(&mut self, name: &str, desired: u32, now: Timestamp) -> Result<(), Error> {
        let group = self.active_group(name)?;
        check_size(&group.spec, desired)?;
        if desired > 0 {
            self.cluster(&group.spec.cluster)?;
        }
        if desired != group.desired {
            self.group_event(name, &format!("Scaled by hand from {} to {desired}.", group.desired), now);
        }
        self.change_group(name, |group| {
            (group.desired, group.automatic, group.back_off, group.held) = (desired, false, None, false)
        });
        self.converge(name, &mut NextDeadline { now, at: None });
        self.mark_group_dirty(name);
        Ok(())
    }

    pub fn delete_group(&mut self, name: &str, how: GroupRemoval, now: Timestamp) -> Result<(), Error> {
        let cluster = self.group(name)?.spec.cluster.clone();
        let nodes = self.machines(name).filter_map(|machine| self.instances.get(&machine.instance?));
        let mut tasks: Vec<_> = nodes.flat_map(|node| node.tasks.iter().copied()).collect();
        tasks.retain(|&id| self.task(id).is_some_and(|live| !self.is_daemon(&live.launch)));
        match how {
            GroupRemoval::IfIdle if !tasks.is_empty() => {
                return Err(Error::InUse(format!(
                    "Node group {name} still runs {}. Stop what it runs, or force the deletion.",
                    counted(tasks.len(), "task")
                )));
            }
            GroupRemoval::IfIdle | GroupRemoval::StopTasks => {
                let reason = format!("Node group {name} was deleted");
                let stop = Stop { code: StopCode::TerminationNotice, reason };
                tasks.into_iter().for_each(|id| self.request_stop(id, stop.clone(), now));
                self.change_group(name, |group| {
                    group.deleted_at.get_or_insert(now);
                    (group.desired, group.held) = (0, false);
                });
                self.converge(name, &mut NextDeadline { now, at: None });
                self.mark_group_dirty(name);
                self.list_by(name, now, now);
            }
            GroupRemoval::Abandon => {
                let keys: Vec<_> = self.machines(name).map(|machine| machine.key).collect();
                keys.into_iter().for_each(|key| self.forget_machine(key, now));
                self.forget_group(name);
            }
        }
        self.refresh_potential_nodes(&cluster);
        Ok(())
    }

    pub(super) fn forget_group(&mut self, name: &str) {
        self.capacity.groups.remove(name);
        self.timers.cancel(&Timer::ReconcileGroup(name.to_owned()));
        self.timers.cancel(&Timer::ListMachines(name.to_owned()));
        self.touch(RecordKey::NodeGroup(name.to_owned()));
    }

    /// Refuses while one of the cluster's groups has machines. A group at zero outlives its cluster, and serves the
    /// next cluster of that name.
    pub(crate) fn check_groups_at_rest(&self, cluster: &str) -> Result<(), Error> {
        let in_use = |group: &&NodeGroup| {
            group.desired > 0
                || self.machines(&group.spec.name).any(|machine| machine.state != MachineState::Terminating)
        };
        match self.groups().filter(|group| group.spec.cluster == cluster).find(in_use) {
            Some(group) => Err(Error::ClusterHasMachines(group.spec.name.clone())),
            None => Ok(()),
        }
    }
}
