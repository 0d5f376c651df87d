//! The ways in which the server goes away: a crash, a change of leader, a pause, and a store that loses commits.

use std::mem;

use super::{Event, Server, WHO, Waiter};
use crate::judge::{self, Acknowledged};
use crate::network::Frame;
use crate::scene::{self, MINUTE, SECOND, Scene, trace};
use crate::store::Store;
use crate::tally::{Fault, Path};

/// The server's process does not run. Its sockets stay open, and the kernel goes on accepting connections.
pub(super) struct Pause {
    until: u64,
    /// The events that the server would have handled meanwhile.
    backlog: Vec<scene::Event>,
}

/// The state that the store is going to go back to.
pub(super) struct Backup {
    store: Store,
    acknowledged: Acknowledged,
}

impl Server {
    pub(crate) fn pause(&mut self, scene: &mut Scene) {
        if self.pause.is_none() {
            let span = scene.span(5 * SECOND, 5 * MINUTE);
            scene.struck(Fault::ServerPause, format_args!("{WHO}, for {span} ms,"));
            judge::paused(scene, span);
            self.pause = Some(Pause { until: scene.now + span, backlog: Vec::new() });
            scene.after(span, scene::Event::Server(Event::Resume));
        }
    }

    /// Keeps an event that a paused server cannot handle yet, and gives any other back.
    pub(crate) fn defer(&mut self, event: scene::Event) -> Option<scene::Event> {
        use scene::Event::{Request, Server, ToServer};
        match (&mut self.pause, event) {
            (_, event @ Server(Event::Resume | Event::Rewind)) => Some(event),
            (Some(pause), event @ (Server(_) | ToServer(..) | Request)) => {
                pause.backlog.push(event);
                None
            }
            (_, event) => Some(event),
        }
    }

    /// The server's timers may all fire before it reads its sockets, or all after.
    pub(super) fn resume(&mut self, scene: &mut Scene) {
        let Some(Pause { mut backlog, .. }) = self.pause.take_if(|pause| pause.until <= scene.now) else {
            return;
        };
        trace!(scene, "{WHO} resumes");
        judge::resumed(scene, scene.date(self.clock).0.abs_diff(self.stepped_at.0));
        let timers_last = scene.rng.bool();
        backlog.sort_by_key(|event| matches!(event, scene::Event::Server(_)) == timers_last);
        scene.put_first(backlog);
    }

    pub(crate) fn plan_rewind(&mut self, scene: &mut Scene) {
        if self.backup.is_none() {
            trace!(scene, "store is at the state that it will go back to");
            self.backup =
                Some(Backup { store: scene.store.clone(), acknowledged: judge::acknowledged_so_far(scene) });
            let delay = scene.span(500, 2 * MINUTE);
            scene.after(delay, scene::Event::Server(Event::Rewind));
        }
    }

    /// The server is killed, and its store loses the latest commits but keeps its incarnation.
    pub(crate) fn rewind(&mut self, scene: &mut Scene) {
        let Some(Backup { store, acknowledged }) = self.backup.take() else { return };
        scene.struck(Fault::StoreRewind, "store");
        if self.is_up() {
            self.crash(scene);
        }
        scene.store = store;
        scene.network.note_rewind();
        judge::rewound(scene, &acknowledged);
    }

    /// A commit that is under way may or may not have reached the disk.
    pub(crate) fn crash(&mut self, scene: &mut Scene) {
        if let Some(commit) = self.take_commit().filter(|_| scene.rng.bool()) {
            judge::commit(scene, commit.changes().clone());
        }
        // A process that is killed has its connections reset, and a machine that loses power has not.
        let resets = !scene.one_in(4);
        let downtime = scene.span(100, 100 * SECOND);
        self.leave(scene, resets, downtime);
    }

    /// The leader stalls, and a server with a clock of its own takes over. What the old one was committing
    /// is fenced off, or else it gets through and is answered.
    pub(crate) fn depose(&mut self, scene: &mut Scene) {
        if let Some(commit) = self.take_commit().filter(|_| scene.rng.bool()) {
            judge::commit(scene, commit.changes().clone());
            self.publish(scene, commit);
        }
        self.clock.0 += scene.rng.i64(-5000..=5000);
        let (resets, downtime) = (scene.rng.bool(), scene.rng.u64(SECOND..=5 * SECOND));
        self.leave(scene, resets, downtime);
    }

    fn leave(&mut self, scene: &mut Scene, resets: bool, downtime: u64) {
        (self.commits, self.writer) = Default::default();
        judge::listens(scene, false);
        scene.put_first(self.pause.take().map(|pause| pause.backlog).unwrap_or_default());
        self.process += 1;
        for connection in mem::take(&mut self.sessions).into_keys() {
            if resets {
                scene.send_down(connection, Frame::Close);
            }
            scene.network.cut(connection);
            judge::unlinked(scene, connection);
        }
        for _ in self.waiters.drain(..).filter(|(_, waiter)| matches!(waiter, Waiter::Client(_))) {
            scene.saw(Path::Unanswered);
        }
        scene.after(downtime, scene::Event::Server(Event::Start));
    }
}
