//! The server's side of the agent link: who may join, and who speaks for a node.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::attribute::{
    self, Attributes, CPU_ARCHITECTURE, MAX_CUSTOM, OS_FAMILY, OS_TYPE, OS_TYPE_DETAILED,
};
use stowline_model::id::InstanceId;
use stowline_model::link::{Refusal, RefusalCode, StateKind, StorePosition};
use stowline_model::node::{NodeFacts, NodeHealth};
use stowline_model::observation::TaskReport;
use stowline_model::platform::OsType;
use stowline_model::record::{Instance, JoinToken, RecordKey, Tag};
use stowline_model::time::Timestamp;

use crate::attributes::custom_count;
use crate::error::{Limited, within};
use crate::instances::deregistered;
use crate::node_state::Subscription;
use crate::samples::Samples;
use crate::stranded::Stranded;
use crate::{Control, Effect, InstanceState, tags};

const MAX_ATTRIBUTES: usize = 200;
const MAX_NAME_BYTES: usize = 255;

/// A link id names one connection. The caller never uses a number twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

pub(crate) struct Link {
    pub(crate) id: LinkId,
    /// The generation is zero until the complete set has been sent.
    pub(crate) generation: u64,
    session: Option<u64>,
    pub(crate) since: Timestamp,
    pub(crate) stranded: Stranded,
    pub(crate) subscription: Subscription,
    pub(crate) samples: Samples,
}

/// `AgentHello` is an agent's `Hello`, with its secrets replaced by their digests.
#[derive(Debug, Clone)]
pub struct AgentHello {
    pub key_digest: String,
    pub token_digest: Option<String>,
    pub cluster: Option<String>,
    pub store: Option<String>,
    pub seen: Option<StorePosition>,
    pub session: Option<u64>,
    pub health: NodeHealth,
    pub subscriptions: BTreeSet<StateKind>,
    pub facts: NodeFacts,
}

/// `Admission` is what an agent's `Welcome` is made from.
#[derive(Debug, Clone, Copy)]
pub struct Admission<'a> {
    pub instance: &'a Instance,
    /// See [`Welcome::rewound`](stowline_model::link::Welcome::rewound).
    pub rewound: bool,
}

fn refusal(code: RefusalCode, message: impl Into<String>) -> Refusal {
    Refusal { code, message: message.into() }
}

/// The contradiction check relies on every node having an OS type and a family that agree.
pub(crate) fn check_facts(facts: &NodeFacts) -> Result<(), String> {
    let names = [
        Some(&facts.host_name),
        Some(&facts.agent_version),
        facts.docker_version.as_ref(),
        facts.address.as_ref(),
        facts.capacity_provider.as_ref(),
    ];
    if names.into_iter().flatten().any(|name| name.len() > MAX_NAME_BYTES || name.contains(char::is_control))
    {
        return Err(format!(
            "a host name, address, version or capacity provider must be at most {MAX_NAME_BYTES} printable bytes"
        ));
    }
    if facts.attributes.len() > MAX_ATTRIBUTES || custom_count(&facts.attributes) > MAX_CUSTOM {
        return Err(format!(
            "a node can have at most {MAX_CUSTOM} custom attributes, and {MAX_ATTRIBUTES} in all"
        ));
    }
    for (name, value) in &facts.attributes {
        attribute::validate(name, value.as_deref()).map_err(|error| error.to_string())?;
    }
    let value = |name| facts.attributes.get(name).and_then(Option::as_deref);
    match (value(OS_TYPE), value(OS_FAMILY).and_then(OsType::of_family)) {
        (Some(os), Some(of_family)) if os == of_family.as_str() => Ok(()),
        _ => Err(format!("{OS_TYPE} must be linux or windows, and {OS_FAMILY} a family of that system")),
    }
}

/// A pin replaces what the agent says, but it cannot make a machine another platform.
fn pin(facts: &mut NodeFacts, pins: &Attributes) -> Result<(), Refusal> {
    for (name, pinned) in pins {
        if ![OS_TYPE, OS_FAMILY, OS_TYPE_DETAILED, CPU_ARCHITECTURE].contains(&name.as_str()) {
            facts.attributes.insert(name.clone(), pinned.clone());
            continue;
        }
        let actual = facts.attributes.get(name).and_then(Option::as_deref).unwrap_or_default();
        let pinned = pinned.as_deref().unwrap_or(actual);
        if !pinned.eq_ignore_ascii_case(actual) {
            let problem = format!("its join token is for nodes whose {name} is {pinned}, not {actual}");
            return Err(refusal(RefusalCode::Token, problem));
        }
    }
    check_facts(facts)
        .map_err(|problem| refusal(RefusalCode::Invalid, format!("with its token's pins, {problem}")))
}

/// The agent that is connected keeps the node, since the newcomer may be a copy of it.
fn check_session(known: &InstanceState, session: Option<u64>) -> Result<(), Refusal> {
    match (known.link.as_ref().and_then(|link| link.session), session) {
        (Some(connected), Some(newcomer)) if connected != newcomer => Err(refusal(
            RefusalCode::InUse,
            format!("another agent, on {}, is connected with this node's key", known.record.facts.host_name),
        )),
        _ => Ok(()),
    }
}

fn check_cluster(wanted: Option<&str>, actual: &str, holder: &str) -> Result<(), Refusal> {
    match wanted {
        Some(wanted) if wanted != actual => Err(refusal(
            RefusalCode::Invalid,
            format!(
                "the agent is configured for cluster {wanted:?}, but {holder} belongs to cluster {actual:?}"
            ),
        )),
        _ => Ok(()),
    }
}

impl Control {
    /// Admits an agent, as a new node if its key is new. Its desired set follows in the next batch.
    pub fn connect(
        &mut self,
        link: LinkId,
        mut greeting: AgentHello,
        now: Timestamp,
    ) -> Result<Admission<'_>, Refusal> {
        if greeting.store.as_ref().is_some_and(|store| *store != self.identity.id) {
            return Err(refusal(RefusalCode::OtherStore, "this node joined a server with a different store"));
        }
        check_facts(&greeting.facts).map_err(|problem| refusal(RefusalCode::Invalid, problem))?;
        let (session, health) = (greeting.session, std::mem::take(&mut greeting.health));
        let subscription = Subscription::new(std::mem::take(&mut greeting.subscriptions));
        // An agent that has sessions also answers the complete set with a list, and one that is new has nothing to list.
        let stranded = Stranded::new(session.is_some() && greeting.store.is_some());
        let lost = greeting.seen.filter(|&seen| self.lacks(seen));
        // A position is believed only from a member, or from a node whose joining may have been lost with it.
        let is_member = self.instance_with_key(&greeting.key_digest).is_some();
        let is_expected = self.is_expected_machine(greeting.token_digest.as_deref());
        let has_token = is_expected || self.usable_token(greeting.token_digest.as_deref(), now).is_ok();
        if let Some(seen) = lost.filter(|_| is_member || has_token) {
            self.note_rewind(seen, now);
        }
        let id = match self.instance_by_key.get(&greeting.key_digest).and_then(|id| self.instances.get(id)) {
            Some(known) if known.is_registered() => {
                check_session(known, session)?;
                check_cluster(greeting.cluster.as_deref(), &known.record.cluster, "this node")?;
                self.check_token_of_member(greeting.token_digest.as_deref(), &known.record.cluster, now)?;
                pin(&mut greeting.facts, &known.record.pinned_attributes)?;
                let id = known.record.id;
                if known.record.facts != greeting.facts {
                    self.change_instance(id, |record| record.facts = greeting.facts);
                    self.learn_node_shape(id, now);
                }
                id
            }
            None if greeting.store.is_none()
                || is_expected
                || self.may_rejoin(&greeting, lost.is_some(), now)? =>
            {
                let digest = greeting.token_digest.clone().unwrap_or_default();
                self.join(greeting, now)
                    .inspect_err(|refusal| self.note_refusal(&digest, &refusal.message))?
            }
            // A node that has joined and is no longer known was deregistered over an hour ago.
            _ => return Err(deregistered()),
        };
        self.pending.changed_tasks.entry(id).or_default();
        let rewound = lost.is_some();
        if rewound {
            self.mark_tasks_restored(id);
        }
        let link = Link {
            id: link,
            generation: 0,
            session,
            since: now,
            stranded,
            subscription,
            samples: Samples::default(),
        };
        if let Some(earlier) = self.set_link(id, Some(link)) {
            let displaced = refusal(RefusalCode::Displaced, "another agent connected with this node's key");
            self.pending.closes.push(Effect::Close(earlier, Some(displaced)));
        }
        self.cancel_loss(id, now);
        self.set_health(id, health, now);
        self.send_whole_state(id);
        let instance = &self.instances.get(&id).ok_or_else(deregistered)?.record;
        Ok(Admission { instance, rewound })
    }

    /// Returns whether the token is that of a launched machine which, as far as the store knows, has yet to join.
    fn is_expected_machine(&self, digest: Option<&str>) -> bool {
        digest.and_then(|digest| self.launch_token(digest)).is_some_and(|(_, token)| token.is_ok())
    }

    /// Returns whether a node that this store does not know may join again, as one that a backup lacks may. It takes a
    /// token from after the restore, which shows that an operator has decided so.
    fn may_rejoin(&self, greeting: &AgentHello, is_ahead: bool, now: Timestamp) -> Result<bool, Refusal> {
        // A loss is found only when an agent shows it, which may be after the operator has made the token.
        let found_late = self.counters.restored_at == self.rewound_at();
        let restored_at =
            self.counters.restored_at.map(|at| if found_late { at.min(self.loaded_at) } else { at });
        match self.usable_token(greeting.token_digest.as_deref(), now) {
            Ok(token) if restored_at.is_some_and(|at| token.created_at >= at) => Ok(true),
            _ if restored_at.is_none() && !is_ahead => Ok(false),
            _ => Err(refusal(
                RefusalCode::OtherStore,
                "the server's store was restored from a backup, or went back in time, and does not know this \
                 node; restart the agent with a new --token to join again",
            )),
        }
    }

    /// A node that has joined needs no token, but one for another cluster shows that it was meant to move.
    fn check_token_of_member(
        &self,
        digest: Option<&str>,
        cluster: &str,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let token = digest.and_then(|digest| self.tokens.get(digest));
        match token.filter(|token| token.cluster != cluster && !token.revoked && now < token.expires_at) {
            Some(token) => Err(refusal(
                RefusalCode::Invalid,
                format!(
                    "this node belongs to cluster {cluster:?}, but its join token belongs to cluster {:?}; \
                     a node moves only by joining afresh, with an empty data directory",
                    token.cluster
                ),
            )),
            None => Ok(()),
        }
    }

    fn join(&mut self, mut greeting: AgentHello, now: Timestamp) -> Result<InstanceId, Refusal> {
        let digest = greeting.token_digest.as_deref();
        let (machine, token) = digest.and_then(|digest| self.launch_token(digest)).unzip();
        let token = token
            .unwrap_or_else(|| self.usable_token(digest, now).cloned())
            .map_err(|problem| refusal(RefusalCode::Token, problem))?;
        check_cluster(greeting.cluster.as_deref(), &token.cluster, "its join token")?;
        pin(&mut greeting.facts, &token.attributes)?;
        let registered: usize = self.clusters.values().map(|cluster| cluster.instances.len()).sum();
        within(Limited::Instances, registered + 1, self.limits.max_instances)
            .map_err(|error| refusal(RefusalCode::Invalid, error.to_string()))?;
        let tags =
            greeting.facts.tags.iter().map(|(key, value)| Tag { key: key.clone(), value: value.clone() });
        let tags = tags::merged(&[], tags.collect())
            .map_err(|error| refusal(RefusalCode::Invalid, error.to_string()))?;
        let JoinToken { digest, cluster, attributes: pinned_attributes, .. } = token;

        self.spend_token(digest);
        self.counters.instance += 1;
        let id = InstanceId::new(self.counters.instance, self.rng.u64(..));
        self.touch(RecordKey::Counters);
        self.touch(RecordKey::Instance(id));
        machine.inspect(|&key| self.machine_joined(key, id, now));
        self.add_instance(Instance {
            id,
            cluster,
            key_digest: greeting.key_digest,
            facts: greeting.facts,
            put_attributes: BTreeMap::new(),
            hidden_attributes: BTreeSet::new(),
            pinned_attributes,
            tags,
            draining: false,
            version: 1,
            registered_at: now,
            deregistered_at: None,
        });
        self.learn_node_shape(id, now);
        Ok(id)
    }

    /// Returns the link that was there before.
    pub(crate) fn set_link(&mut self, id: InstanceId, link: Option<Link>) -> Option<LinkId> {
        let instance = self.instances.get_mut(&id)?;
        if let Some(cluster) = self.clusters.get_mut(&instance.record.cluster) {
            cluster.fleet.set_connected(id, link.is_some());
            cluster.connected =
                cluster.connected + usize::from(link.is_some()) - usize::from(instance.link.is_some());
        }
        let was_supervised = instance.is_supervised();
        let earlier = std::mem::replace(&mut instance.link, link);
        self.supervision_changed(id, was_supervised);
        self.index_stranded(id);
        self.link_changed(id);
        earlier.map(|earlier| earlier.id)
    }

    /// Returns the registered node that holds the key with this digest.
    pub fn instance_with_key(&self, digest: &str) -> Option<InstanceId> {
        let id = *self.instance_by_key.get(digest)?;
        self.instances.get(&id)?.record.deregistered_at.is_none().then_some(id)
    }

    /// Returns whether the link is the node's current one. A displaced link may still deliver messages, which are then
    /// ignored.
    pub(crate) fn is_current_link(&self, link: LinkId, id: InstanceId) -> bool {
        self.instances.get(&id).is_some_and(|instance| instance.link() == Some(link))
    }

    pub fn disconnect(&mut self, link: LinkId, id: InstanceId, last_heard: Timestamp) {
        if self.is_current_link(link, id) {
            self.set_link(id, None);
            self.note_silence(id, last_heard);
        }
    }

    pub fn report(&mut self, link: LinkId, id: InstanceId, reports: Vec<TaskReport>, now: Timestamp) {
        if self.is_current_link(link, id) {
            reports.into_iter().for_each(|report| self.observe(id, report, now));
        }
    }

    /// Deregisters a node at its own wish.
    pub fn leave(&mut self, link: LinkId, id: InstanceId, now: Timestamp) {
        if self.is_current_link(link, id) {
            // It asked, so it needs no refusal.
            self.set_link(id, None);
            self.pending.closes.push(Effect::Close(link, None));
            self.retire(id, now);
        }
    }
}
