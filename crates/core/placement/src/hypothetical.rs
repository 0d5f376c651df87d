//! Nodes that do not exist yet, tested by the same rules as those that do.

use stowline_model::id::InstanceId;
use stowline_model::platform::OsType;
use stowline_query::Test;

use crate::fleet::{Fleet, Node};
use crate::os_choice::OsChoice;
use crate::place::PlacementFailure;
use crate::request::Request;
use crate::rule::{ASSUMED_CAPABILITIES_KEY, PROVIDER_KEY};

/// This id sorts after every real instance's, so that none is renumbered.
const HYPOTHETICAL_ID: InstanceId = InstanceId::new(u64::MAX, 0);

impl Node {
    /// Puts the node among those of a capacity provider.
    pub fn with_capacity_provider(mut self, provider: Option<&str>) -> Self {
        self.attributes.extend(provider.map(|name| (PROVIDER_KEY.to_owned(), Some(name.to_owned()))));
        self
    }

    /// Assumes that the node has every capability but host processes, since only a running agent can tell.
    pub fn with_assumed_capabilities(mut self) -> Self {
        self.attributes.insert(ASSUMED_CAPABILITIES_KEY.to_owned(), None);
        self
    }
}

/// A hypothetical node, which is in the fleet until this value is dropped.
pub struct HypotheticalNode<'a>(&'a mut Fleet);

impl HypotheticalNode<'_> {
    /// Reserves as many as fit of `count` tasks, and returns how many that is.
    pub fn fill(&mut self, request: &Request, count: u32) -> u32 {
        let Some(slot) = self.0.slot(HYPOTHETICAL_ID) else { return 0 };
        let view = self.0.view(slot);
        if !OsChoice::new(self.0, request).rules_in_force().all(|(_, rule)| view.passes(rule, request)) {
            return 0;
        }
        let copies = view.room(request).map_or(count, |room| room.min(count));
        self.0.reserve_on(&vec![slot; copies as usize], request.demand(), request.group());
        copies
    }

    /// Reserves one task, or says why it does not fit.
    pub fn refusal(&mut self, request: &Request) -> Option<PlacementFailure> {
        self.0.place_on(HYPOTHETICAL_ID, request).err()
    }
}

impl Drop for HypotheticalNode<'_> {
    fn drop(&mut self) {
        self.0.remove(HYPOTHETICAL_ID);
    }
}

impl Fleet {
    pub fn add_hypothetical(&mut self, node: Node) -> HypotheticalNode<'_> {
        self.upsert(HYPOTHETICAL_ID, node);
        HypotheticalNode(self)
    }

    /// Sets the typical node of each node group. These take no tasks, but count in the choice between
    /// systems.
    pub fn set_group_templates(&mut self, nodes: Vec<Node>) {
        self.group_templates = None;
        for (sequence, node) in (1..).zip(nodes) {
            self.group_templates.get_or_insert_default().upsert(InstanceId::new(sequence, 0), node);
        }
    }

    pub(crate) fn with_group_templates(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(self.group_templates.as_deref())
    }

    /// Whether any instance or node group belongs to the provider.
    pub fn knows_provider(&self, provider: &str) -> bool {
        let test = Test::attribute_equals(PROVIDER_KEY, provider);
        self.with_group_templates().any(|fleet| !fleet.select_test(&test).is_clear())
    }

    /// Returns the systems of the instances and node groups that meet the constraints, however busy they are.
    pub fn systems(&self, request: &Request) -> Vec<OsType> {
        let suits = self.systems_meeting(request.rules().iter());
        [OsType::Linux, OsType::Windows]
            .into_iter()
            .zip(suits)
            .filter_map(|(os, is_suited)| is_suited.then_some(os))
            .collect()
    }
}
