//! Which faults a seed has, how often, and what those do that come at a time of their own.
//!
//! Each seed leaves some kinds out altogether. With all of them at once, one would hide what another does.

use crate::network::Way;
use crate::node::Node;
use crate::scene::{Event, MINUTE, Name, SECOND, Scene};
use crate::tally::Fault;
use crate::world::World;
use crate::{cloud, copy};

enum Rate {
    /// The fault strikes at most this many times in a thousand chances.
    Odds(u32),
    /// The fault strikes at most this many times in a run.
    Times(u32),
}

const fn rate(fault: Fault) -> Rate {
    use Fault::*;
    match fault {
        LostMessage | HungCall | CrashBeforeJournal | CrashAfterJournal => Rate::Odds(15),
        FailedCommit | DoubtfulCommit | CrashAfterCommit => Rate::Odds(15),
        PanicInTick => Rate::Odds(5),
        PanicInRequest | RefusedCall | BrokenCall | CrashDuringStart => Rate::Odds(50),
        LateMessage | RepeatedMessage | SlowCommit | SlowJournal | SlowOutput => Rate::Odds(100),
        BadRelease => Rate::Odds(1000),
        FailedDriver | UnansweredDriver | HungDriver | NeverJoins => Rate::Odds(300),
        LaggingList => Rate::Odds(1000),
        MachineVanishes | ForeignMachine => Rate::Times(3),
        // The server would wait for an operator if more than a third of a large fleet died.
        FleetPartition | MachineDeath => Rate::Times(1),
        LongPartition | ServerClockForward | ServerClockBack | Reboot | EngineRestart | LiveRestore => {
            Rate::Times(2)
        }
        ServerCrash | LeaderChange | NodeClockForward | NodeClockBack | WedgedContainer => Rate::Times(3),
        Partition | OneWayPartition | ContainerRemoval | FailingHealthCheck | PauseContainerDeath => {
            Rate::Times(5)
        }
        StoreRewind | DeadEngine | HungEngine | BrokenNode | SilentlyBrokenNode => Rate::Times(2),
        ServerPause | CopiedAgent => Rate::Times(3),
        AgentCrash | ContainerDeath => Rate::Times(10),
        MovedTag => Rate::Times(40),
    }
}

/// Chooses the seed's mix, for the next `span` of time.
pub(crate) fn plan(scene: &mut Scene, span: u64) {
    let percent = scene.pick(&[15, 30, 50, 90]);
    for &fault in Fault::ALL {
        if scene.rng.u32(..100) >= percent {
            continue;
        }
        match rate(fault) {
            Rate::Odds(most) => scene.odds[fault as usize] = scene.rng.u32(1..=most),
            Rate::Times(most) => {
                (0..scene.rng.u32(1..=most)).for_each(|_| scene.within(0..=span - 1, Event::Strike(fault)));
            }
        }
    }
}

impl World {
    pub(crate) fn strike(&mut self, fault: Fault) {
        let Self { scene, server, nodes, .. } = self;
        match fault {
            Fault::ServerCrash | Fault::LeaderChange | Fault::ServerPause if !server.is_up() => return,
            Fault::ServerPause => return server.pause(scene),
            Fault::StoreRewind => return server.plan_rewind(scene),
            Fault::MovedTag => {
                scene.build += 1;
                return scene.struck(fault, "registry");
            }
            Fault::ServerCrash | Fault::LeaderChange => {
                scene.struck(fault, "server");
                return if fault == Fault::ServerCrash { server.crash(scene) } else { server.depose(scene) };
            }
            Fault::ServerClockForward | Fault::ServerClockBack => {
                let jump = jump(scene, fault, "server", &mut self.set_back);
                scene.judge.note_clock_jump(jump.max(0).cast_unsigned());

                server.clock.0 += jump;
                return;
            }
            Fault::MachineVanishes => return cloud::vanish(scene, nodes),
            Fault::ForeignMachine => return cloud::add_foreign_machine(scene),
            Fault::FleetPartition => {
                let until = scene.now + scene.span(30 * SECOND, 4 * MINUTE);
                scene.struck(fault, format_args!("until {} s,", until / SECOND));
                for node in (0..nodes.len()).step_by(2) {
                    [Way::Up, Way::Down].into_iter().for_each(|way| scene.network.block(node, way, until));
                }
                return;
            }
            _ => {}
        }

        let needs_work = matches!(
            fault,
            Fault::LongPartition
                | Fault::EngineRestart
                | Fault::LiveRestore
                | Fault::DeadEngine
                | Fault::HungEngine
                | Fault::CopiedAgent
                | Fault::WedgedContainer
                | Fault::ContainerDeath
                | Fault::PauseContainerDeath
                | Fault::FailingHealthCheck
        );
        let is_busy =
            |node: &Node| node.host.engine.containers.values().any(|container| container.is_running());
        let victims = nodes.iter_mut().filter(|node| !node.is_gone && (is_busy(node) || !needs_work));
        let Some(node) = scene.pick_any(victims.collect()) else {
            return;
        };
        let name = Name::Node(node.host.index);
        match fault {
            Fault::Partition | Fault::LongPartition | Fault::OneWayPartition => {
                let shortest = if fault == Fault::LongPartition { 4 * MINUTE } else { 2 * SECOND };
                let until = scene.now + scene.span(shortest, 5 * MINUTE);
                scene.struck(fault, format_args!("{name}, until {} s,", until / SECOND));
                let ways = if scene.rng.bool() { [Way::Up, Way::Down] } else { [Way::Down, Way::Up] };
                for way in ways.into_iter().take(if fault == Fault::OneWayPartition { 1 } else { 2 }) {
                    scene.network.block(node.host.index, way, until);
                }
            }
            Fault::NodeClockForward | Fault::NodeClockBack => {
                node.host.clock.0 += jump(scene, fault, name, &mut self.set_back);
            }

            Fault::AgentCrash | Fault::Reboot | Fault::MachineDeath => {
                scene.struck(fault, name);
                match fault {
                    Fault::AgentCrash => node.crash(scene),
                    Fault::Reboot => node.lose_power(scene),
                    _ => node.die(scene),
                }
            }
            Fault::CopiedAgent => copy::start(scene, node),
            _ => node.apply_fault(scene, fault),
        }
    }
}

/// Returns how far a clock jumps. A forward jump can pass the hour after which the server forgets things.
fn jump(scene: &mut Scene, fault: Fault, who: impl std::fmt::Display, set_back: &mut u64) -> i64 {
    let is_back = matches!(fault, Fault::ServerClockBack | Fault::NodeClockBack);
    let span = scene.span(SECOND, if is_back { 10 * MINUTE } else { 180 * MINUTE });
    scene.struck(fault, format_args!("{who}, by {span} ms,"));
    if is_back {
        *set_back += span;
        -span.cast_signed()
    } else {
        span.cast_signed()
    }
}
