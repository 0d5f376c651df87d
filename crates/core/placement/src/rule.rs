//! The checks that an instance must pass, and ECS's name for failing each.

use stowline_model::attribute::{self, capability};
use stowline_model::id::InstanceId;
use stowline_model::resources::Protocol;
use stowline_query::{Term, Test};

use crate::explanation::RuleKind;
use crate::resource::Resource;

/// The most host ports that an instance and its tasks may name. Dynamic ports are not counted.
pub(crate) const MAX_RESERVED_PORTS: usize = 100;

/// This key and the next are stored among a node's attributes. No real attribute has a space in its name, so
/// none can pass for them.
pub(crate) const PROVIDER_KEY: &str = "capacity provider";
pub(crate) const ASSUMED_CAPABILITIES_KEY: &str = "not tried";

/// The values of [`PlacementFailure::reason`](crate::PlacementFailure::reason).
pub mod reason {
    pub const MISSING: &str = "MISSING";
    pub const DRAINING: &str = "DRAINING";
    pub const AGENT: &str = "AGENT";
    /// The instance is impaired or set aside. ECS has no such reason.
    pub const IMPAIRED: &str = "IMPAIRED";
    /// The instance does not have a stateful service's data. ECS has no such reason.
    pub const DATA: &str = "DATA";
    pub const ATTRIBUTE: &str = "ATTRIBUTE";
    pub const MEMBER_OF: &str = "MemberOf placement constraint unsatisfied.";
    pub const DISTINCT_INSTANCE: &str = "DistinctInstance placement constraint unsatisfied.";
    pub const CPU: &str = "RESOURCE:CPU";
    pub const MEMORY: &str = "RESOURCE:MEMORY";
    pub const PORTS: &str = "RESOURCE:PORTS";
    pub const GPU: &str = "RESOURCE:GPU";
    pub const UDP_PORTS: &str = "RESOURCE:PORTS_UDP";
    /// A capacity provider cannot grow. ECS has no such reason.
    pub const CAPACITY: &str = "RESOURCE:CAPACITY";
}

#[derive(Debug, Clone)]
pub(crate) enum Rule {
    Active,
    Connected,
    /// The instance is not impaired. The rule is in force only while some instance is.
    Unimpaired,
    /// The instance is not set aside. The rule is in force only while one is, and another could take its
    /// place: see `health`.
    NotSetAside,
    /// The one instance that may be used.
    Instance(InstanceId),
    /// The instance belongs to one of these capacity providers, each given by its name and test.
    Providers(Vec<(String, Test)>),
    Attribute(Requirement, Test),
    MemberOf(Clause),
    /// The instance runs Linux. Whether the rule is in force depends on the fleet: see `os_choice`.
    LinuxFirst(Test),
    DistinctInstance,
    Amount(Resource),
    /// The ports that the task names are free.
    Ports(Protocol),
    /// The instance stays within its limit on reserved ports. The protocol only picks the failure reason,
    /// since the limit covers both.
    PortLimit(Protocol),
}

/// Why an attribute is needed.
#[derive(Debug, Clone)]
pub(crate) enum Requirement {
    Capability(String),
    OsFamily(String),
    CpuArchitecture(String),
}

impl Requirement {
    /// Whether a node that has not been launched yet is assumed to meet the requirement.
    pub(crate) fn is_assumed(&self) -> bool {
        matches!(self, Self::Capability(name) if name != capability::HOST_PROCESSES && !attribute::is_custom(name))
    }
}

/// One operand of a `memberOf` expression's outermost `and`, so that an explanation can name it alone.
#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub(crate) term: Term,
    pub(crate) text: String,
    /// The clause's tests of `task:group` and `runningTasksCount`, whose results change as tasks are placed.
    pub(crate) occupancy_tests: Vec<Test>,
    pub(crate) names_os: bool,
}

impl Rule {
    pub(crate) fn kind(&self) -> RuleKind {
        match self {
            Self::Active => RuleKind::Active,
            Self::Connected => RuleKind::Connected,
            Self::Unimpaired | Self::NotSetAside => RuleKind::Healthy,
            Self::Instance(_) => RuleKind::Data,
            Self::Providers(_) | Self::Attribute(Requirement::Capability(_), _) => {
                RuleKind::RequiredAttribute
            }
            Self::Attribute(..) => RuleKind::RuntimePlatform,
            Self::MemberOf(_) => RuleKind::MemberOf,
            Self::LinuxFirst(_) => RuleKind::LinuxFirst,
            Self::DistinctInstance => RuleKind::DistinctInstance,
            Self::Amount(Resource::Cpu) => RuleKind::Cpu,
            Self::Amount(Resource::Memory) => RuleKind::Memory,
            Self::Amount(Resource::Gpus | Resource::GpuSet) => RuleKind::Gpu,
            Self::Amount(Resource::DynamicTcpPorts)
            | Self::Ports(Protocol::Tcp)
            | Self::PortLimit(Protocol::Tcp) => RuleKind::TcpPorts,
            Self::Amount(Resource::DynamicUdpPorts)
            | Self::Ports(Protocol::Udp)
            | Self::PortLimit(Protocol::Udp) => RuleKind::UdpPorts,
        }
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self.kind() {
            RuleKind::Active => reason::DRAINING,
            RuleKind::Connected => reason::AGENT,
            RuleKind::Healthy => reason::IMPAIRED,
            RuleKind::Data => reason::DATA,
            RuleKind::RequiredAttribute | RuleKind::RuntimePlatform | RuleKind::LinuxFirst => {
                reason::ATTRIBUTE
            }
            RuleKind::MemberOf => reason::MEMBER_OF,
            RuleKind::DistinctInstance => reason::DISTINCT_INSTANCE,
            RuleKind::Cpu => reason::CPU,
            RuleKind::Memory => reason::MEMORY,
            RuleKind::TcpPorts => reason::PORTS,
            RuleKind::Gpu => reason::GPU,
            RuleKind::UdpPorts => reason::UDP_PORTS,
        }
    }

    /// Whether an instance that fails the rule is the wrong kind for the task, rather than busy or
    /// unavailable.
    pub(crate) fn is_constraint(&self) -> bool {
        matches!(
            self,
            Self::Instance(_)
                | Self::Providers(_)
                | Self::Attribute(..)
                | Self::MemberOf(_)
                | Self::LinuxFirst(_)
        )
    }

    /// Whether an instance that passes can come to fail by being given the task.
    pub(crate) fn changes_with_tasks(&self) -> bool {
        match self {
            Self::Active
            | Self::Connected
            | Self::Unimpaired
            | Self::NotSetAside
            | Self::Instance(_)
            | Self::Providers(_)
            | Self::Attribute(..)
            | Self::LinuxFirst(_)
            | Self::PortLimit(_) => false,
            Self::MemberOf(clause) => !clause.occupancy_tests.is_empty(),
            Self::DistinctInstance | Self::Amount(_) | Self::Ports(_) => true,
        }
    }

    /// Whether the rule concerns static host ports. These have no index, so they cost a visit to each
    /// instance.
    pub(crate) fn concerns_static_ports(&self) -> bool {
        matches!(self, Self::Ports(_) | Self::PortLimit(_))
    }

    pub(crate) fn names_os(&self) -> bool {
        match self {
            Self::Attribute(requirement, _) => matches!(requirement, Requirement::OsFamily(_)),
            Self::MemberOf(clause) => clause.names_os,
            _ => false,
        }
    }
}
