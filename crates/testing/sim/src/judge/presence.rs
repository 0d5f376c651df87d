//! For how long each node and its engine have really been away, while the server was listening.

use stowline_control::Limits;
use stowline_model::node::NodeHealth;

use super::{Judge, is_spent};
use crate::network::ConnectionId;
use crate::scene::Scene;
use crate::tally::Path;

pub(super) fn lost_after() -> u64 {
    Limits::default().lost_after.as_millis() as u64
}

/// The server cannot tell a shorter pause, or a shorter jump of its clock, from a busy machine.
fn shortest_gap() -> u64 {
    lost_after() / 3
}

/// A clock that stands still while the server is down or paused.
#[derive(Default)]
pub(super) struct Listening {
    stopped_since: Option<u64>,
    stopped_for: u64,
    /// The sum of the forward jumps of the server's clock that it takes for time that has passed.
    short_jumps: u64,
    /// The sum of all forward jumps, by which a deadline that is a date comes sooner.
    jumps: u64,
}

#[derive(Default)]
pub(super) struct Presence {
    /// The connection that the server last admitted, while it lasts.
    link: Option<ConnectionId>,
    /// The time at which the server last heard from the node, by the listening clock.
    listened_at: u64,
    /// The time since which the server has been told that the node's engine is away, by the listening clock.
    impaired_at: Option<u64>,
    /// The time at which the server last heard from the node, by [`Judge::elapsed`].
    pub(super) heard_at: u64,
    /// The time at which the node last came back from a silence long enough to lose its tasks, by [`Judge::elapsed`].
    pub(super) returned_at: u64,
}

impl Judge {
    pub(crate) fn note_clock_jump(&mut self, span: u64) {
        self.listening.jumps += span;
        self.listening.short_jumps += if span < shortest_gap() { span } else { 0 };
    }

    /// Returns true time plus every forward jump of the server's clock.
    pub(super) fn elapsed(&self, now: u64) -> u64 {
        now + self.listening.jumps
    }

    fn listened(&self, now: u64) -> u64 {
        let Listening { stopped_since, stopped_for, short_jumps, .. } = self.listening;
        stopped_since.unwrap_or(now) - stopped_for + short_jumps
    }

    pub(crate) fn is_linked(&self, node: usize) -> bool {
        self.machines[node].presence.link.is_some()
    }

    /// Returns whether the server has a link to the node, on which the node has not said that its engine is away.
    pub(super) fn is_present(&self, node: usize) -> bool {
        self.is_linked(node) && self.machines[node].presence.impaired_at.is_none()
    }

    pub(super) fn is_lost(&self, node: usize, now: u64) -> bool {
        self.listened(now) >= self.machines[node].presence.listened_at + lost_after()
    }

    pub(super) fn has_lost_engine(&self, node: usize, now: u64) -> bool {
        self.machines[node].presence.impaired_at.is_some_and(|at| self.listened(now) >= at + lost_after())
    }
}

pub(crate) fn listens(scene: &mut Scene, listens: bool) {
    let listening = &mut scene.judge.listening;
    if listens {
        listening.stopped_for += listening.stopped_since.take().map_or(0, |since| scene.now - since);
    } else {
        listening.stopped_since.get_or_insert(scene.now);
    }
}

/// The server knows of a pause only by the `gap` on its clock, which a jump back may have closed.
pub(crate) fn resumed(scene: &mut Scene, gap: u64) {
    scene.judge.listening.stopped_since.take_if(|_| gap < shortest_gap());
    listens(scene, true);
}

pub(crate) fn paused(scene: &mut Scene, span: u64) {
    listens(scene, span < shortest_gap());
}

pub(crate) fn admitted(scene: &mut Scene, connection: ConnectionId, health: &NodeHealth) {
    let now = scene.judge.elapsed(scene.now);
    let presence = &mut scene.judge.machines[scene.network.node(connection)].presence;
    if now - presence.heard_at >= lost_after() {
        presence.returned_at = now;
    }
    presence.link = Some(connection);
    heard(scene, connection);
    heard_health(scene, connection, health);
}

/// A node that the store does not know is not away, provided that its token shows who it is.
pub(crate) fn refused_as_unknown(scene: &mut Scene, connection: ConnectionId, token: Option<String>) {
    if token.is_some_and(|token| !is_spent(scene, &token)) {
        let now = scene.judge.listened(scene.now);
        scene.judge.machines[scene.network.node(connection)].presence.listened_at = now;
    }
}

fn linked_presence(scene: &mut Scene, connection: ConnectionId) -> Option<&mut Presence> {
    Some(&mut scene.judge.machines[scene.network.node(connection)].presence)
        .filter(|presence| presence.link == Some(connection))
}

pub(crate) fn heard(scene: &mut Scene, connection: ConnectionId) {
    let now = (scene.judge.elapsed(scene.now), scene.judge.listened(scene.now));
    if let Some(presence) = linked_presence(scene, connection) {
        (presence.heard_at, presence.listened_at) = now;
    }
}

pub(crate) fn heard_health(scene: &mut Scene, connection: ConnectionId, health: &NodeHealth) {
    let now = scene.judge.listened(scene.now);
    if let Some(presence) = linked_presence(scene, connection) {
        presence.impaired_at = health.engine.as_ref().map(|_| presence.impaired_at.unwrap_or(now));
        health.engine.iter().for_each(|_| scene.saw(Path::Impaired));
    }
}

pub(crate) fn unlinked(scene: &mut Scene, connection: ConnectionId) {
    if let Some(presence) = linked_presence(scene, connection) {
        presence.link = None;
    }
}
