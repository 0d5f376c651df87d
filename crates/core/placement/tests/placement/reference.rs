//! A plain scheduler: one task at a time, every instance visited, everything recounted from the tasks.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::attribute::{AVAILABILITY_ZONE, CPU_ARCHITECTURE, OS_FAMILY, OS_TYPE};
use stowline_model::id::InstanceId;
use stowline_model::resources::{Demand, HostPort, Protocol};
use stowline_model::rules::{Rules, Strategy};
use stowline_model::time::Timestamp;
use stowline_placement::Node;
use stowline_query::{Expression, Instance, Term, TermKind, Test};

/// ECS's reasons, in the order in which they are checked. `ATTRIBUTE` recurs for a task that names no OS.
pub(crate) const REASONS: [&str; 11] = [
    "DRAINING",
    "AGENT",
    "ATTRIBUTE",
    "MemberOf placement constraint unsatisfied.",
    "ATTRIBUTE",
    "DistinctInstance placement constraint unsatisfied.",
    "RESOURCE:CPU",
    "RESOURCE:MEMORY",
    "RESOURCE:PORTS",
    "RESOURCE:GPU",
    "RESOURCE:PORTS_UDP",
];

#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub(crate) demand: Demand,
    pub(crate) group: String,
    pub(crate) rules: Rules,
    expressions: Vec<Expression>,
}

impl Job {
    pub(crate) fn new(demand: Demand, group: &str, rules: Rules) -> Self {
        let expressions = rules.member_of.iter().map(|source| Expression::parse(source).unwrap()).collect();
        Self { demand, group: group.to_owned(), rules, expressions }
    }

    pub(crate) fn expressions(&self) -> &[Expression] {
        &self.expressions
    }

    fn names_os(&self) -> bool {
        let mut tests = self.expressions.iter().flat_map(|expression| expression.root().tests());
        self.rules.os_family.is_some()
            || tests.any(|test| {
                matches!(test, Test::Attribute { name, predicate, .. } if name.starts_with("ecs.os-") && predicate.takes_value())
            })
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Machine {
    pub(crate) node: Node,
    pub(crate) tasks: Vec<(Demand, String)>,
}

impl Machine {
    /// Returns the free CPU, memory, GPUs, and dynamic TCP and UDP ports. An over-committed amount is
    /// negative.
    pub(crate) fn free(&self) -> [i64; 5] {
        let capacity = &self.node.capacity;
        let offered = [
            capacity.cpu.0,
            capacity.memory.0,
            capacity.gpus.len() as u32,
            capacity.dynamic_ports,
            capacity.dynamic_ports,
        ];
        let mut free = offered.map(i64::from);
        for (demand, _) in &self.tasks {
            free.iter_mut().zip(amounts(demand)).for_each(|(free, taken)| *free -= taken);
        }
        free
    }

    pub(crate) fn ports(&self) -> BTreeSet<HostPort> {
        let taken = self.tasks.iter().flat_map(|(demand, _)| &demand.ports);
        taken.chain(&self.node.capacity.reserved_ports).copied().collect()
    }

    fn tasks_of(&self, group: &str) -> i64 {
        self.tasks.iter().filter(|(_, other)| other == group).count() as i64
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.attribute(name).flatten()
    }

    fn has_attributes(&self, rules: &Rules) -> bool {
        rules.required_attributes.iter().all(|name| self.node.attributes.contains_key(name))
            && rules
                .os_family
                .iter()
                .all(|family| self.value(OS_FAMILY).is_some_and(|own| own.eq_ignore_ascii_case(family)))
            && rules
                .cpu_architecture
                .iter()
                .all(|architecture| self.value(CPU_ARCHITECTURE) == Some(architecture))
    }

    /// Whether `term` could be `wanted` here if connection and load went the task's way.
    fn could(&self, term: &Term, wanted: bool) -> bool {
        match &term.kind {
            TermKind::Not(inner) => self.could(inner, !wanted),
            TermKind::All(terms) if wanted => terms.iter().all(|term| self.could(term, true)),
            TermKind::Any(terms) if !wanted => terms.iter().all(|term| self.could(term, false)),
            TermKind::All(terms) | TermKind::Any(terms) => terms.iter().any(|term| self.could(term, wanted)),
            TermKind::Test(Test::AgentConnected(_) | Test::RunningTasksCount(..)) => true,
            TermKind::Test(test) => {
                let emptied = Self { node: self.node.clone(), tasks: Vec::new() };
                test.matches(self) == wanted || test.matches(&emptied) == wanted
            }
        }
    }

    pub(crate) fn refusal(&self, job: &Job, linux_only: bool) -> Option<&'static str> {
        let (free, needs, ports) = (self.free(), amounts(&job.demand), self.ports());
        let [cpu, memory, gpus, tcp_pool, udp_pool] =
            std::array::from_fn(|at| needs[at] == 0 || needs[at] <= free[at]);
        let within_limit = ports.union(&job.demand.ports).count() <= 100;
        let named = |protocol| {
            job.demand
                .ports
                .iter()
                .filter(|p| p.protocol == protocol)
                .all(|p| within_limit && !ports.contains(p))
        };
        let passed = [
            !self.node.draining,
            self.node.connected,
            self.has_attributes(&job.rules),
            job.expressions.iter().all(|expression| expression.matches(self)),
            !linux_only || self.value(OS_TYPE) == Some("linux"),
            !job.rules.distinct_instance || self.tasks_of(&job.group) == 0,
            cpu,
            memory,
            named(Protocol::Tcp) && tcp_pool,
            gpus,
            named(Protocol::Udp) && udp_pool,
        ];
        passed.iter().position(|passed| !passed).map(|at| REASONS[at])
    }
}

pub(crate) fn amounts(demand: &Demand) -> [i64; 5] {
    [demand.cpu.0, demand.memory.0, demand.gpus, demand.dynamic_tcp_ports, demand.dynamic_udp_ports]
        .map(i64::from)
}

impl Instance for Machine {
    fn attribute(&self, name: &str) -> Option<Option<&str>> {
        Some(self.node.attributes.get(name)?.as_deref())
    }

    fn task_groups(&self) -> impl Iterator<Item = &str> {
        self.tasks.iter().map(|(_, group)| group.as_str())
    }

    fn agent_connected(&self) -> bool {
        self.node.connected
    }

    fn ec2_instance_id(&self) -> &str {
        &self.node.host_name
    }

    fn agent_version(&self) -> &str {
        &self.node.agent_version
    }

    fn running_tasks_count(&self) -> u32 {
        self.tasks.len() as u32
    }

    fn registered_at(&self) -> Timestamp {
        self.node.registered_at
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Reference {
    pub(crate) machines: BTreeMap<InstanceId, Machine>,
}

impl Reference {
    pub(crate) fn linux_only(&self, job: &Job) -> bool {
        let suited = |os| {
            self.machines.values().any(|machine| {
                machine.value(OS_TYPE) == Some(os)
                    && machine.has_attributes(&job.rules)
                    && job.expressions.iter().all(|expression| machine.could(expression.root(), true))
            })
        };
        !job.names_os() && suited("windows") && suited("linux")
    }

    pub(crate) fn refusals(&self, job: &Job) -> BTreeMap<InstanceId, Option<&'static str>> {
        let linux_only = self.linux_only(job);
        self.machines.iter().map(|(&id, machine)| (id, machine.refusal(job, linux_only))).collect()
    }

    pub(crate) fn eligible(&self, job: &Job) -> Vec<InstanceId> {
        self.refusals(job).into_iter().filter(|(_, refusal)| refusal.is_none()).map(|(id, _)| id).collect()
    }

    /// Returns where the next task may go: one instance, unless the `random` strategy leaves a choice.
    pub(crate) fn best(&self, job: &Job) -> Vec<InstanceId> {
        let default = [Strategy::SpreadAttribute(AVAILABILITY_ZONE.to_owned()), Strategy::SpreadInstances];
        let mut tied = self.eligible(job);
        for strategy in if job.rules.strategies.is_empty() { &default[..] } else { &job.rules.strategies } {
            let mut buckets = BTreeMap::<_, i64>::new();
            match strategy {
                Strategy::Random => return tied,
                Strategy::SpreadAttribute(name) => {
                    for machine in self.machines.values() {
                        *buckets.entry(machine.value(name)).or_default() += machine.tasks_of(&job.group);
                    }
                }
                _ => {}
            }
            let score = |id: &InstanceId| match (strategy, &self.machines[id]) {
                (Strategy::SpreadAttribute(name), machine) => buckets[&machine.value(name)],
                (Strategy::BinpackCpu, machine) => machine.free()[0].max(0),
                (Strategy::BinpackMemory, machine) => machine.free()[1].max(0),
                (_, machine) => machine.tasks_of(&job.group),
            };
            let least = tied.iter().map(score).min();
            tied.retain(|id| Some(score(id)) == least);
        }
        tied.truncate(1);
        tied
    }

    pub(crate) fn machine(&mut self, id: InstanceId) -> &mut Machine {
        self.machines.entry(id).or_default()
    }

    pub(crate) fn start(&mut self, id: InstanceId, job: &Job) {
        self.machine(id).tasks.push((job.demand.clone(), job.group.clone()));
    }
}
