//! One instance, as it would be with some more copies of a request's task.
//!
//! Planning and explaining never change the fleet. They read it through a [`View`] instead.

use stowline_model::id::InstanceId;
use stowline_model::resources::{HostPort, Protocol};
use stowline_model::time::Timestamp;
use stowline_query::{Instance, Test};

use super::{Fleet, Host, Slot};
use crate::request::Request;
use crate::resource::Resource;
use crate::rule::{ASSUMED_CAPABILITIES_KEY, MAX_RESERVED_PORTS, Rule};

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    fleet: &'a Fleet,
    slot: Slot,
    /// The request and its number of copies, which is never zero.
    planned: Option<(&'a Request, u32)>,
}

impl Fleet {
    pub(crate) fn view(&self, slot: Slot) -> View<'_> {
        View { fleet: self, slot, planned: None }
    }
}

impl<'a> View<'a> {
    pub(crate) fn with(self, request: &'a Request, copies: u32) -> Self {
        Self { planned: (copies > 0).then_some((request, copies)), ..self }
    }

    fn host(&self) -> &'a Host {
        &self.fleet.hosts[self.slot]
    }

    pub(crate) fn id(&self) -> InstanceId {
        self.host().id
    }

    /// Returns why the instance fails a health rule, if it does.
    pub(crate) fn fault(&self, rule: &Rule) -> Option<&'a str> {
        self.fleet.faults(rule).get(&self.slot).map(AsRef::as_ref)
    }

    pub(crate) fn free(&self, resource: Resource) -> u32 {
        let planned =
            |(request, copies): (&Request, u32)| resource.needed(request.demand()).saturating_mul(copies);
        self.fleet.free(resource)[self.slot].saturating_sub(self.planned.map_or(0, planned))
    }

    pub(crate) fn tasks_of(&self, group: &str) -> u32 {
        let planned =
            self.planned.filter(|(request, _)| request.group() == group).map_or(0, |(_, copies)| copies);
        self.fleet.groups.tasks_on(self.slot, group).saturating_add(planned)
    }

    pub(crate) fn reserves(&self, port: HostPort) -> bool {
        self.host().details.reserved_ports.binary_search(&port).is_ok()
    }

    pub(crate) fn is_free(&self, port: HostPort) -> bool {
        !self.reserves(port)
            && self.host().taken_ports.binary_search(&port).is_err()
            && !self
                .host()
                .assigned_dynamic_ports
                .iter()
                .any(|&(kind, ports)| kind == port.protocol && ports.contains(port.number))
            && !self.planned.is_some_and(|(request, _)| request.demand().ports.contains(&port))
    }

    /// Whether the request's static ports would leave the node too few dynamic ports for the rest of the
    /// request.
    pub(crate) fn would_exhaust_range(&self, protocol: Protocol, request: &Request) -> bool {
        let pool = Resource::dynamic_ports(protocol);
        let named = request.ports(protocol).filter(|&port| self.host().is_dynamic(port)).count() as u32;
        named > 0 && self.free(pool) < named.saturating_add(pool.needed(request.demand()))
    }

    /// Counts the distinct ports that would be reserved or taken if `request`'s were.
    pub(crate) fn ports_with(&self, request: &Request) -> usize {
        let host = self.host();
        let taken = host.taken_ports.chunk_by(PartialEq::eq).filter(|same| !self.reserves(same[0])).count();
        let unplanned = self.with(request, 0);
        let added = request.demand().ports.iter().filter(|&&port| unplanned.is_free(port)).count();
        host.details.reserved_ports.len() + taken + added
    }

    /// Whether the instance passes the rule. [`Fleet::passing`] gives the same answers for all instances at
    /// once.
    pub(crate) fn passes(&self, rule: &Rule, request: &Request) -> bool {
        match rule {
            Rule::Active => self.fleet.active.contains(self.slot),
            Rule::Connected => self.agent_connected(),
            Rule::Unimpaired | Rule::NotSetAside => self.fault(rule).is_none(),
            Rule::Instance(id) => self.id() == *id,
            Rule::Providers(providers) => providers.iter().any(|(_, test)| test.matches(self)),
            Rule::Attribute(requirement, test) => {
                test.matches(self)
                    || (requirement.is_assumed() && self.attribute(ASSUMED_CAPABILITIES_KEY).is_some())
            }
            Rule::LinuxFirst(test) => test.matches(self),
            Rule::MemberOf(clause) => clause.term.matches(self),
            Rule::DistinctInstance => self.tasks_of(request.group()) == 0,
            Rule::Amount(resource) => self.free(*resource) >= resource.needed(request.demand()),
            Rule::Ports(protocol) => {
                request.ports(*protocol).all(|port| self.is_free(port))
                    && !self.would_exhaust_range(*protocol, request)
            }
            Rule::PortLimit(_) => self.ports_with(request) <= MAX_RESERVED_PORTS,
        }
    }

    /// Returns how many copies the instance can take, given that it passes every rule now. `None` means no
    /// limit.
    pub(crate) fn room(&self, request: &'a Request) -> Option<u32> {
        let limit = |rule: &Rule, so_far: Option<u32>| match rule {
            Rule::Amount(resource) => self.free(*resource).checked_div(resource.needed(request.demand())),
            Rule::DistinctInstance | Rule::Ports(_) => Some(1),
            Rule::MemberOf(clause) => {
                // The clause's result can change only when the group arrives, or a count is reached or
                // passed.
                let turns = clause.occupancy_tests.iter().flat_map(|test| match *test {
                    Test::RunningTasksCount(_, count) => {
                        let ahead = count.saturating_sub(self.running_tasks_count().into());
                        [ahead, ahead.saturating_add(1)]
                    }
                    _ => [1, 1],
                });
                let turns = turns.filter_map(|copies| u32::try_from(copies).ok());
                let turns = turns.filter(|&copies| copies > 0 && so_far.is_none_or(|most| copies < most));
                turns.filter(|&copies| !clause.term.matches(&self.with(request, copies))).min()
            }
            Rule::Active
            | Rule::Connected
            | Rule::Unimpaired
            | Rule::NotSetAside
            | Rule::Instance(_)
            | Rule::Providers(_)
            | Rule::Attribute(..)
            | Rule::LinuxFirst(_)
            | Rule::PortLimit(_) => None,
        };
        // The rules are taken in reverse, so that the resources' limits spare the clauses some work.
        request
            .rules()
            .iter()
            .rev()
            .fold(None, |so_far, rule| limit(rule, so_far).into_iter().chain(so_far).min())
    }
}

impl Instance for View<'_> {
    fn attribute(&self, name: &str) -> Option<Option<&str>> {
        self.fleet.attributes.get(&self.host().details.attributes, name)
    }

    fn task_groups(&self) -> impl Iterator<Item = &str> {
        self.fleet.groups.names(&self.host().groups).chain(self.planned.map(|(request, _)| request.group()))
    }

    fn agent_connected(&self) -> bool {
        self.fleet.connected.contains(self.slot)
    }

    fn ec2_instance_id(&self) -> &str {
        &self.host().details.host_name
    }

    fn agent_version(&self) -> &str {
        &self.host().details.agent_version
    }

    fn running_tasks_count(&self) -> u32 {
        self.host().tasks.saturating_add(self.planned.map_or(0, |(_, copies)| copies))
    }

    fn registered_at(&self) -> Timestamp {
        self.host().details.registered_at
    }
}
