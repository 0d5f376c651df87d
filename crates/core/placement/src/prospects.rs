//! Nodes that do not exist yet, judged by the same rules as those that do.

use stowline_model::id::InstanceId;
use stowline_model::platform::OsType;
use stowline_query::Test;

use crate::fleet::{Fleet, Node};
use crate::os_choice::OsChoice;
use crate::place::Failure;
use crate::request::Request;
use crate::rule::{PROVIDER_KEY, UNTRIED_KEY};

/// Sorts after every real instance, so that none is renumbered.
const VACANT: InstanceId = InstanceId::new(u64::MAX, 0);

impl Node {
    /// Puts it among the nodes of a capacity provider.
    pub fn covered_by(mut self, provider: Option<&str>) -> Self {
        self.attributes.extend(provider.map(|name| (PROVIDER_KEY.to_owned(), Some(name.to_owned()))));
        self
    }

    /// Credits it with every capability but host processes, since only a real agent can tell.
    pub fn untried(mut self) -> Self {
        self.attributes.insert(UNTRIED_KEY.to_owned(), None);
        self
    }
}

/// A node that is in the fleet until this is dropped.
pub struct Vacancy<'a>(&'a mut Fleet);

impl Vacancy<'_> {
    /// Reserves as many as fit of `count` tasks, and returns how many that is.
    pub fn fill(&mut self, request: &Request, count: u32) -> u32 {
        let Some(slot) = self.0.slot(VACANT) else { return 0 };
        let view = self.0.view(slot);
        if !OsChoice::new(self.0, request).rules_in_force().all(|(_, rule)| view.passes(rule, request)) {
            return 0;
        }
        let copies = view.room(request).map_or(count, |room| room.min(count));
        self.0.reserve_on(&vec![slot; copies as usize], request.demand(), request.group());
        copies
    }

    /// Reserves one task, or says why it does not fit.
    pub fn refusal(&mut self, request: &Request) -> Option<Failure> {
        self.0.place_on(VACANT, request).err()
    }
}

impl Drop for Vacancy<'_> {
    fn drop(&mut self) {
        self.0.remove(VACANT);
    }
}

impl Fleet {
    pub fn vacancy(&mut self, node: Node) -> Vacancy<'_> {
        self.upsert(VACANT, node);
        Vacancy(self)
    }

    /// One node for each node group. They take no tasks, but count in the choice between systems.
    pub fn set_prospects(&mut self, nodes: Vec<Node>) {
        self.prospects = None;
        for (sequence, node) in (1..).zip(nodes) {
            self.prospects.get_or_insert_default().upsert(InstanceId::new(sequence, 0), node);
        }
    }

    pub(crate) fn with_prospects(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(self.prospects.as_deref())
    }

    /// Whether the provider covers any instance or prospect.
    pub fn knows_provider(&self, provider: &str) -> bool {
        let test = Test::attribute_equals(PROVIDER_KEY, provider);
        self.with_prospects().any(|fleet| !fleet.select_test(&test).is_clear())
    }

    /// The systems of the instances and prospects that meet the constraints, however busy they are.
    pub fn systems(&self, request: &Request) -> Vec<OsType> {
        let suits = self.systems_meeting(request.rules().iter());
        [OsType::Linux, OsType::Windows]
            .into_iter()
            .zip(suits)
            .filter_map(|(os, it)| it.then_some(os))
            .collect()
    }
}
