//! A copy of a node's agent, on another machine, that only the server can tell from the original.
//!
//! It has the original's key and none of its containers, so once admitted it reports every task as stopped.

use stowline_lifecycle::link::DuplicateDetector;
use stowline_model::link::{AgentMessage, Hello, RefusalCode, ServerMessage};
use stowline_model::observation::{TaskObservation, TaskReport, TaskStatus};

use crate::network::{ConnectionId, Frame};
use crate::node::Node;
use crate::scene::{Event, Name, SECOND, Scene};
use crate::server::Server;
use crate::tally::{Fault, Path};

pub(crate) struct Copy {
    original: usize,
    hello: Hello,
    detector: DuplicateDetector,
}

pub(crate) fn start(scene: &mut Scene, original: &Node) {
    let Some(hello) = original.hello() else { return };
    let (original, session) = (original.host.index, Some(scene.rng.u64(..)));
    scene.struck(Fault::CopiedAgent, Name::Node(original));
    let copy = Copy { original, hello: Hello { session, ..hello }, detector: DuplicateDetector::default() };
    scene.after(0, Event::Copy(Box::new(copy)));
}

pub(crate) fn dial(scene: &mut Scene, server: &mut Server, copy: Copy) {
    let connection = scene.network.dial(copy.original, true);
    if server.accept(scene, connection) {
        scene.send_up(connection, Frame::Message(AgentMessage::Hello(Box::new(copy.hello.clone()))));
        scene.copies.insert(connection, copy);
    }
}

pub(crate) fn receive(scene: &mut Scene, connection: ConnectionId, frame: Frame<ServerMessage>) {
    match frame {
        Frame::Message(ServerMessage::Refused(refusal)) if refusal.code == RefusalCode::InUse => {
            scene.saw(Path::CopyRefused);
            if let Some(mut copy) = scene.copies.remove(&connection)
                && !copy.detector.is_duplicate(refusal.code, scene.uptime())
            {
                scene.within(2 * SECOND..=5 * SECOND, Event::Copy(Box::new(copy)));
            }
        }
        Frame::Message(ServerMessage::Desired(desired)) => {
            let observation = TaskObservation { status: TaskStatus::Stopped, ..TaskObservation::default() };
            let tasks = desired.run.into_iter().flat_map(|order| order.tasks);
            let reports =
                tasks.map(|task| TaskReport { task, sequence: 1, observation: observation.clone() });
            scene.send_up(connection, Frame::Message(AgentMessage::Reports { reports: reports.collect() }));
        }
        _ => {}
    }
}
