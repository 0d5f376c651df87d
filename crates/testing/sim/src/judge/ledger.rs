//! Nothing that was acknowledged is lost.
//!
//! A request that got no answer may or may not have taken effect. So of the requests that set one thing,
//! the store must show the last that was acknowledged, or one that was decided after it.

use std::collections::BTreeMap;

use stowline_control::{Control, DEFAULT_CLUSTER};
use stowline_model::id::{InstanceId, TaskId};
use stowline_model::link::Desired;
use stowline_model::record::Instance;
use stowline_model::service::{ServiceKey, ServiceStatus};

use super::{Check, node_of};
use crate::blueprint::RACK;
use crate::network::ConnectionId;
use crate::scene::{Name, Scene};
use crate::store::Store;
use crate::tally::Path;
use crate::workload::TOKEN;

/// A promise that a reply makes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    Launched(TaskId),
    Stopping(TaskId),
    Deployed(ServiceKey, String),
    Scaled(ServiceKey, u32),
    Deleted(ServiceKey),
    Joined(InstanceId),
    Draining(InstanceId, bool),
    Racked(InstanceId, Option<&'static str>),
    Deregistered(InstanceId),
    /// A node group has this maximum, or is deleted.
    Bounded(String, Option<u32>),
}

/// The claims of one request, by their places in the ledger.
pub(crate) struct Ticket(std::ops::Range<usize>);

#[derive(Default)]
pub(super) struct Ledger {
    /// The claims are in the order in which they were decided, each with whether it was acknowledged.
    claims: Vec<(Claim, bool)>,
}

/// This records which claims had been acknowledged at some time.
pub(crate) struct Acknowledged(Vec<bool>);

impl Ledger {
    /// A store that goes back in time keeps only the promises that it had made by then.
    pub(super) fn withdraw_all_but(&mut self, Acknowledged(kept): &Acknowledged) {
        for (index, (_, acknowledged)) in self.claims.iter_mut().enumerate() {
            *acknowledged &= kept.get(index) == Some(&true);
        }
    }
}

pub(crate) fn acknowledged_so_far(scene: &Scene) -> Acknowledged {
    Acknowledged(scene.judge.ledger.claims.iter().map(|(_, acknowledged)| *acknowledged).collect())
}

impl Claim {
    /// Returns a value that is equal for two claims if the later replaces the earlier.
    fn subject(&self) -> Self {
        match *self {
            Self::Scaled(service, _) | Self::Deleted(service) => Self::Deleted(service),
            Self::Draining(instance, _) => Self::Draining(instance, false),
            Self::Racked(instance, _) => Self::Racked(instance, None),
            Self::Bounded(ref group, _) => Self::Bounded(group.clone(), None),
            _ => self.clone(),
        }
    }

    fn holds(&self, store: &Store) -> bool {
        let of = |id, test: &dyn Fn(&Instance) -> bool| {
            store.instance(id).map_or_else(|| store.retired.contains(&id), test)
        };
        match *self {
            Self::Launched(task) => store.task(task).is_some(),
            Self::Stopping(task) => store.task(task).is_some_and(|task| task.stop.is_some()),
            Self::Deployed(service, ref family) => store.deployed.contains(&(service, family.clone())),
            Self::Scaled(service, count) => {
                store.service(service).is_some_and(|stored| stored.settings.desired == count)
            }
            Self::Deleted(service) => {
                store.service(service).is_none_or(|stored| stored.status != ServiceStatus::Active)
            }
            Self::Bounded(ref name, maximum) => {
                store.group(name).filter(|group| group.deleted_at.is_none()).map(|group| group.spec.maximum)
                    == maximum
            }
            Self::Joined(id) => of(id, &|_| true),
            Self::Draining(id, draining) => of(id, &|instance| instance.draining == draining),
            Self::Racked(id, rack) => of(id, &|instance| instance.value_of(RACK).map(String::as_str) == rack),
            Self::Deregistered(id) => of(id, &|instance| instance.deregistered_at.is_some()),
        }
    }
}

pub(crate) fn decided(scene: &mut Scene, claims: Vec<Claim>) -> Ticket {
    for claim in &claims {
        if let Claim::Deregistered(id) = claim
            && let Some(instance) = scene.store.instance(*id)
        {
            scene.judge.machines[node_of(instance)].is_deregistered_by_hand = true;
        }
    }
    let ledger = &mut scene.judge.ledger.claims;
    let first = ledger.len();
    ledger.extend(claims.into_iter().map(|claim| (claim, false)));
    Ticket(first..ledger.len())
}

pub(crate) fn acknowledged(scene: &mut Scene, ticket: Ticket) {
    scene.saw(Path::Acknowledged);
    scene.judge.ledger.claims[ticket.0].iter_mut().for_each(|(_, acknowledged)| *acknowledged = true);
}

/// Checks the acknowledged claims when the store is all that there is: at each load, and at the end.
pub(crate) fn audit_ledger(scene: &mut Scene) {
    let store = &scene.store;
    // Whether a claim that was decided later, and not acknowledged, holds. `None` once it is settled.
    let mut subjects: BTreeMap<Claim, Option<bool>> = BTreeMap::new();
    let lost = scene.judge.ledger.claims.iter().rev().find(|(claim, acknowledged)| {
        let subject = subjects.entry(claim.subject()).or_insert(Some(false));
        let Some(later_holds) = *subject else { return false };
        let holds = later_holds || claim.holds(store);
        *subject = (!acknowledged).then_some(holds);
        *acknowledged && !holds
    });
    if let Some((claim, _)) = lost {
        scene.fail(Check::Durability, format!("{claim:?} was acknowledged, and is not in the store"));
    }
}

/// With nothing left to commit, a change that is only in memory would be lost at the next load.
pub(crate) fn audit_memory(scene: &mut Scene, control: &Control) {
    let store = &scene.store;
    let Ok(cluster) = control.cluster(DEFAULT_CLUSTER) else { return };
    let tasks = store.live_tasks().map(|(task, _)| task);
    let mut differences = tasks
        .filter(|task| control.task(task.id).is_none_or(|live| live.task != **task))
        .map(|task| Name::Task(task.id).to_string())
        .chain(
            control
                .services(DEFAULT_CLUSTER, None)
                .filter(|service| store.service(service.key) != Some(service))
                .map(|service| format!("service {}", service.name)),
        )
        .chain(
            cluster
                .instances
                .iter()
                .filter(|&&id| {
                    control.any_instance(id).map(|instance| &instance.record) != store.instance(id)
                })
                .map(|id| format!("instance {}", id.sequence())),
        )
        .chain(
            control
                .groups()
                .filter(|group| {
                    store.group(&group.spec.name) != Some(group)
                        || !control
                            .machines(&group.spec.name)
                            .eq(store.machines().filter(|machine| machine.group == group.spec.name))
                })
                .map(|group| format!("group {}", group.spec.name)),
        );
    let difference = differences.next();
    drop(differences);
    if let Some(what) = difference {
        scene.fail(Check::Durability, format!("memory and the store disagree about {what}"));
    }
}

/// An order leaves the server only after the state that it rests on is durable.
pub(crate) fn ordered(scene: &mut Scene, connection: ConnectionId, desired: &Desired) {
    if scene.network.predates_rewind(connection) {
        return;
    }
    let (store, node) = (&scene.store, scene.network.node(connection));
    let is_stranded =
        |id: &TaskId| scene.judge.tasks.get(&(node, *id)).is_some_and(|truth| truth.was_forgotten);
    let is_here = |id| {
        let instance = store.task(id).and_then(|task| store.instance(task.instance));
        instance.map_or(store.task(id).is_some(), |instance| node_of(instance) == node)
    };
    let runs =
        desired.run.iter().flat_map(|order| &order.tasks).filter(|&&id| !is_here(id)).map(|&id| ("run", id));
    let stops = desired.stop.iter().map(|order| order.task).filter(|id| !is_stranded(id));
    let stops =
        stops.filter(|&id| store.task(id).is_none_or(|task| task.stop.is_none())).map(|id| ("stop", id));
    let releases = desired
        .release
        .iter()
        .filter(|id| !is_stranded(id) && store.task(**id).is_some_and(|task| task.ended_at.is_none()));
    let unfounded = runs.chain(stops).chain(releases.map(|&id| ("release", id))).next();
    if let Some((verb, task)) = unfounded {
        let (node, task) = (Name::Node(node), Name::Task(task));
        scene.fail(
            Check::Durability,
            format!("{node} was told to {verb} {task}, which the store does not say"),
        );
    }
}

/// Returns whether a join token was a launched machine's, which is no longer expected.
pub(crate) fn is_spent(scene: &Scene, token: &String) -> bool {
    let mut expected = scene.store.machines().filter(|machine| machine.state.is_on_its_way());
    token != TOKEN && !expected.any(|machine| machine.token_digests.contains(token))
}

pub(crate) fn dismissed(scene: &mut Scene, node: usize) {
    if scene.store.instances().any(|instance| node_of(instance) == node) {
        scene.fail(Check::Durability, format!("{} was dismissed, and is still registered", Name::Node(node)));
    }
}
