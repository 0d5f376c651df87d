//! One machine, from the intent to launch it until it is gone.

use std::time::Duration;

use stowline_model::capacity::{Machine, MachineKey, MachineState};
use stowline_model::id::InstanceId;
use stowline_model::record::{JoinToken, RecordKey};
use stowline_model::service::BackOff;
use stowline_model::time::Timestamp;

use super::{Alarm, Tracked, seconds};
use crate::Control;
use crate::load::STARTUP_PATIENCE;
use crate::timers::Timer;

/// How much longer lost machines are kept while so many are lost that the fault may be the server's.
const MASS_LOSS_PATIENCE: Duration = Duration::from_secs(3600);
/// ECS's longest `stopTimeout`.
const CLEARING_TIME: Duration = Duration::from_secs(120);

impl Control {
    /// The machine that a container instance runs on, if a node group launched it.
    pub fn machine_of(&self, id: InstanceId) -> Option<&Machine> {
        Some(&self.capacity.machines.get(self.capacity.machine_by_instance.get(&id)?)?.record)
    }

    pub(super) fn tracked(&self, group: &str) -> impl Iterator<Item = &Tracked> + use<'_> {
        let keys = self.capacity.groups.get(group).into_iter().flat_map(|group| &group.machines);
        keys.filter_map(|key| self.capacity.machines.get(key))
    }

    pub(crate) fn add_machine(&mut self, record: Machine, now: Timestamp) {
        let (capacity, key) = (&mut self.capacity, record.key);
        let Some(group) = capacity.groups.get_mut(&record.group) else { return };
        group.machines.insert(key);
        capacity.machine_by_instance.extend(record.instance.map(|id| (id, key)));
        capacity.machine_by_token.extend(record.token_digests.iter().map(|digest| (digest.clone(), key)));
        self.stir_group(&record.group);
        self.keep_listing(&record.group, now);
        let tracked = Tracked {
            record,
            out: false,
            next_job_at: Timestamp(0),
            failed_jobs: 0,
            settled_at: now,
            idle_since: None,
            lost_since: None,
            clearing_since: None,
            refusal: None,
        };
        self.capacity.machines.insert(key, tracked);
    }

    /// Stores the intent to launch a machine, as `adjust` leaves it.
    pub(super) fn create_machine(&mut self, name: &str, now: Timestamp, adjust: impl FnOnce(&mut Machine)) {
        let Some(group) = self.capacity.groups.get(name) else { return };
        self.counters.machine += 1;
        let key = MachineKey(self.counters.machine);
        let (prefix, suffix) = (self.client_token_prefix(), group.client_token_suffix());
        let client_token = format!("{prefix}{}-{:08x}{suffix}", key.0, self.rng.u32(..));
        let mut machine = Machine {
            key,
            group: name.to_owned(),
            revision: group.record.revision,
            driver: group.record.spec.driver.clone(),
            client_token,
            provider_id: None,
            instance: None,
            state: MachineState::Launching,
            token_digests: Vec::new(),
            created_at: now,
            join_by: None,
            has_leftovers: false,
        };
        adjust(&mut machine);
        self.touch(RecordKey::Counters);
        self.touch(RecordKey::Machine(key));
        self.add_machine(machine, now);
    }

    /// The one way to change a machine's record, so that the store and its group always follow.
    pub(super) fn change_machine(&mut self, key: MachineKey, change: impl FnOnce(&mut Machine)) {
        let Some(machine) = self.capacity.machines.get_mut(&key) else { return };
        change(&mut machine.record);
        let group = machine.record.group.clone();
        self.touch(RecordKey::Machine(key));
        self.stir_group(&group);
    }

    pub(super) fn forget_machine(&mut self, key: MachineKey, now: Timestamp) {
        let Some(Tracked { record, .. }) = self.capacity.machines.remove(&key) else { return };
        self.capacity.groups.get_mut(&record.group).map(|group| group.machines.remove(&key));
        record.token_digests.iter().for_each(|digest| _ = self.capacity.machine_by_token.remove(digest));
        if let Some(id) = record.instance {
            self.capacity.machine_by_instance.remove(&id);
            self.index_instance(id);
        }
        self.touch(RecordKey::Machine(key));
        self.stir_group(&record.group);
        self.keep_listing(&record.group, now);
    }

    /// Deregisters its node, and has it terminated if it may exist.
    pub(super) fn dismiss(&mut self, key: MachineKey, now: Timestamp) {
        let Some(machine) = self.capacity.machines.get_mut(&key) else { return };
        if machine.record.join_by.is_none() {
            return self.forget_machine(key, now);
        }
        if !machine.out {
            (machine.next_job_at, machine.failed_jobs) = (now, 0);
        }
        let instance = machine.record.instance;
        self.change_machine(key, |machine| machine.state = MachineState::Terminating);
        if let Some(id) = instance.filter(|id| self.instances.get(id).is_some_and(|it| it.is_registered())) {
            self.retire(id, now);
        }
    }

    /// As [`Control::dismiss`], with an event, and a pause before the group's next launch.
    pub(super) fn write_off(&mut self, key: MachineKey, what_happened: &str, now: Timestamp) {
        let Some(machine) = self.capacity.machines.get(&key).map(|it| it.record.clone()) else { return };
        if self.keep_for_data(&machine, now) {
            return;
        }
        self.group_event(&machine.group, &format!("Machine {} {what_happened}", machine.name()), now);
        self.change_group(&machine.group, |group| {
            // Machines that were launched together count once.
            if group.back_off.is_none_or(|back_off| back_off.since <= machine.created_at) {
                let rounds = group.back_off.map_or(0, |back_off| back_off.rounds).saturating_add(1);
                group.back_off = Some(BackOff { rounds, since: now });
            }
        });
        self.dismiss(key, now);
    }

    /// The stateful service that has its data on the machine, or a task that may still write to data elsewhere.
    pub(super) fn stateful_service_on(&self, machine: &Machine) -> Option<&str> {
        let id = machine.instance?;
        let unseen = self.instances.get(&id).filter(|node| !node.is_supervised());
        let mut tasks = unseen.into_iter().flat_map(|node| &node.tasks).filter_map(|&task| self.task(task));
        let writer = || tasks.find(|live| self.is_stateful(live))?.launch.group.strip_prefix("service:");
        self.data_on(id).next().map(|service| service.name.as_str()).or_else(writer)
    }

    /// Whether the machine must stay for a stateful service. If so, the group says so.
    pub(super) fn keep_for_data(&mut self, machine: &Machine, now: Timestamp) -> bool {
        let Some(service) = self.stateful_service_on(machine) else { return false };
        let text = format!(
            "Machine {} is kept for the stateful service {service}. `stowline services release {service}` lets it go.",
            machine.name()
        );
        self.report_trouble(&machine.group, &text, now);
        true
    }

    pub(crate) fn hold_groups(&mut self) {
        for name in Vec::from_iter(self.capacity.groups.keys().cloned()) {
            self.change_group(&name, |group| group.held = true);
        }
    }

    /// See [`NodeGroup::held`](stowline_model::capacity::NodeGroup::held).
    pub(super) fn is_held(&self, machine: &Machine) -> bool {
        self.capacity.groups.get(&machine.group).is_some_and(|group| group.record.held)
            && !machine.client_token.starts_with(&self.client_token_prefix())
    }

    /// Moves a machine on, as its deadlines and its node call for.
    pub(super) fn review(&mut self, key: MachineKey, alarm: &mut Alarm) {
        let Some(machine) = self.capacity.machines.get(&key) else { return };
        let Some(group) = self.capacity.groups.get(&machine.record.group) else { return };
        if self.is_held(&machine.record) {
            return;
        }
        let limit = group.record.spec.join_seconds;
        match machine.record.state {
            MachineState::Launching | MachineState::Joining => {
                // It could not have joined while there was no server.
                let patience = self.limits.lost_after.saturating_mul(STARTUP_PATIENCE).min(seconds(limit));
                if machine
                    .record
                    .join_by
                    .is_some_and(|at| alarm.has_passed(at.max(self.loaded_at + patience)))
                {
                    let why = machine.refusal.as_ref().map(|why| format!(" Its node was refused: {why}."));
                    let text = format!("did not join within {limit} s, and is terminated.");
                    self.write_off(key, &(text + &why.unwrap_or_default()), alarm.now);
                }
            }
            MachineState::Running | MachineState::Draining => {
                let patience = if group.record.deleted_at.is_some() { 0 } else { limit };
                self.review_node(key, seconds(patience), alarm);
            }
            MachineState::Terminating => {}
        }
    }

    fn review_node(&mut self, key: MachineKey, mut patience: Duration, alarm: &mut Alarm) {
        let now = alarm.now;
        let has_data =
            self.capacity.machines.get(&key).is_some_and(|it| self.stateful_service_on(&it.record).is_some());
        let Some(machine) = self.capacity.machines.get_mut(&key) else { return };
        let node = machine.record.instance.and_then(|id| self.instances.get(&id));
        let Some(node) = node.filter(|node| node.is_registered()) else {
            return self.write_off(key, "was deregistered, and is terminated.", now);
        };
        let connected = node.link.is_some();
        let is_in_use = has_data || node.owes_stranded_list() || node.stranded().next().is_some();
        machine.idle_since =
            (connected && node.workload == 0 && !is_in_use).then(|| machine.idle_since.unwrap_or(now));
        machine.lost_since = machine.lost_since.filter(|_| !connected);
        let clearing = connected && machine.record.has_leftovers;
        machine.clearing_since = clearing.then(|| machine.clearing_since.unwrap_or(now));
        let draining = machine.record.state == MachineState::Draining;
        if draining && !node.record.draining {
            self.change_machine(key, |machine| machine.state = MachineState::Running);
        } else if connected {
            if machine.clearing_since.is_some_and(|since| alarm.has_passed(since + CLEARING_TIME)) {
                self.change_machine(key, |machine| machine.has_leftovers = false);
            } else if draining && node.tasks.is_empty() && !clearing && !is_in_use {
                self.dismiss(key, now);
            }
        } else if !self.timers.is_set(&Timer::Lost(node.record.id)) {
            if self.clusters.get(&node.record.cluster).is_some_and(|it| it.has_lost_too_many()) {
                patience += MASS_LOSS_PATIENCE;
            }
            if alarm.has_passed(*machine.lost_since.get_or_insert(now) + patience) {
                self.write_off(key, "was lost and did not come back, so it is terminated.", now);
            }
        }
    }

    /// One of the node's tasks has been given up, and may still run.
    pub(crate) fn note_leftover(&mut self, id: InstanceId) {
        if let Some(key) = self.machine_of(id).map(|machine| machine.key) {
            self.change_machine(key, |machine| machine.has_leftovers = true);
        }
    }

    /// The node has become idle or busy. Its idle time starts afresh even if no tick sees it busy.
    pub(crate) fn workload_changed(&mut self, id: InstanceId) {
        let key = self.capacity.machine_by_instance.get(&id);
        if let Some(machine) = key.and_then(|key| self.capacity.machines.get_mut(key)) {
            machine.idle_since = None;
            self.stir_group_of(id);
        }
    }

    /// The machine whose user data holds this token, and the token as a join sees it.
    pub(crate) fn launch_token(&self, digest: &str) -> Option<(MachineKey, Result<JoinToken, &'static str>)> {
        let machine = &self.capacity.machines.get(self.capacity.machine_by_token.get(digest)?)?.record;
        let spec = &self.capacity.groups.get(&machine.group)?.record.spec;
        let token = match machine.instance {
            Some(_) => Err("the join token is used up"),
            None if !machine.state.is_on_its_way() => Err("the join token has expired"),
            None => Ok(JoinToken {
                digest: digest.to_owned(),
                cluster: spec.cluster.clone(),
                attributes: self.pins(machine),
                ..JoinToken::default()
            }),
        };
        Some((machine.key, token))
    }

    pub(crate) fn note_refusal(&mut self, digest: &str, why: &str) {
        let key = self.capacity.machine_by_token.get(digest);
        if let Some(machine) = key.and_then(|key| self.capacity.machines.get_mut(key)) {
            machine.refusal = Some(why.to_owned());
        }
    }

    /// Comes before the instance is added, which needs to know its provider.
    pub(crate) fn machine_joined(&mut self, key: MachineKey, id: InstanceId, now: Timestamp) {
        self.capacity.machine_by_instance.insert(id, key);
        self.change_machine(key, |it| (it.state, it.instance) = (MachineState::Running, Some(id)));
        let Some(machine) = self.machine_of(id).cloned() else { return };
        let text = format!("Machine {} joined as container instance {id}.", machine.name());
        self.group_event(&machine.group, &text, now);
        self.change_group(&machine.group, |group| group.back_off = None);
    }
}
