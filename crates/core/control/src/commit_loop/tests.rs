use std::cell::OnceCell;
use std::rc::Rc;

use stowline_model::id::StoreIdentity;
use stowline_model::record::Snapshot;

use super::*;
use crate::Limits;

#[derive(Clone, Default)]
struct Flag(Rc<OnceCell<Result<(), Unavailable>>>);

impl Completion for Flag {
    type Waiter = Self;

    fn waiter(&self) -> Self {
        self.clone()
    }

    fn complete(&self, outcome: Result<(), Unavailable>) {
        self.0.set(outcome).unwrap();
    }
}

fn outcomes<const N: usize>(waiters: [&Flag; N]) -> [Option<bool>; N] {
    waiters.map(|waiter| waiter.0.get().map(Result::is_ok))
}

fn at(seconds: u64) -> Now {
    let uptime = Duration::from_secs(seconds);
    Now { date: Timestamp(0) + uptime, uptime }
}

fn load() -> Control {
    let identity = StoreIdentity { id: "store".into(), incarnation: "first".into() };
    let (records, launches, tasks) = Default::default();
    Control::load(
        Snapshot { identity, records, rows: Vec::new(), launches, tasks },
        &[],
        Limits::default(),
        1,
        Timestamp(0),
    )
    .unwrap()
}

fn write(commits: &mut CommitLoop<Flag>, cluster: &str) -> Flag {
    commits
        .decide(at(0), |control, _| control.ensure_cluster(cluster, None, Vec::new()).unwrap())
        .unwrap()
        .waiter
}

fn read(commits: &mut CommitLoop<Flag>) -> Flag {
    commits.decide(at(0), |_, _| ()).unwrap().waiter
}

fn take(commits: &mut CommitLoop<Flag>) -> Commit<Flag> {
    let Turn::Commit(commit) = commits.next_turn(at(0), Control::tick) else { panic!("there is no batch") };
    commit
}

#[test]
fn a_reply_waits_for_the_batch_that_holds_what_it_saw() {
    let mut commits = CommitLoop::new(load());
    let first_write = write(&mut commits, "first");
    let first = take(&mut commits);
    let (early_read, second_write, late_read) =
        (read(&mut commits), write(&mut commits, "second"), read(&mut commits));
    let waiters = [&first_write, &early_read, &second_write, &late_read];
    assert_eq!(outcomes(waiters), [None; 4]);
    first.succeeded();
    assert_eq!(outcomes(waiters), [Some(true), Some(true), None, None]);
    take(&mut commits).succeeded();
    assert_eq!(outcomes(waiters), [Some(true); 4]);
    assert_eq!(outcomes([&read(&mut commits)]), [Some(true)]);
}

#[test]
fn a_failed_commit_fails_the_next_batch_too_and_rests_the_scheduler() {
    let mut commits = CommitLoop::new(load());
    let first_write = write(&mut commits, "first");
    let first = take(&mut commits);
    let second_write = write(&mut commits, "second");
    commits.commit_failed(first, Unavailable("the disk is full".into()), Duration::ZERO);
    assert_eq!(outcomes([&first_write, &second_write]), [Some(false); 2]);
    assert!(commits.decide(at(0), |_, _| ()).is_err());
    assert!(matches!(commits.next_turn(at(0), Control::tick), Turn::Reload(Duration::ZERO)));
    commits.loaded(load());
    assert!(!ticks(&mut commits, 0) && ticks(&mut commits, 1));
}

/// Takes a turn, and says whether it ran the scheduler.
fn ticks(commits: &mut CommitLoop<Flag>, seconds: u64) -> bool {
    let mut has_ticked = false;
    if let Turn::Commit(commit) = commits.next_turn(at(seconds), |_, _| has_ticked = true) {
        commit.succeeded();
    }
    has_ticked
}

#[test]
fn a_panic_in_a_tick_drops_its_changes_and_rests_the_scheduler_longer_each_time() {
    let mut commits = CommitLoop::new(load());
    // The last panic comes too late to belong to the streak.
    for (time, reload_pause, rest) in [(0, 0, 1), (1, 1, 2), (3, 1, 4), (500, 0, 1)] {
        let pending =
            commits.decide(at(time), |control, _| control.ensure_cluster("pending", None, Vec::new()));
        let turn = commits.next_turn(at(time), |control, _| {
            control.ensure_cluster("half", None, Vec::new()).unwrap();
            panic!("a fault that this test provokes");
        });
        assert!(matches!(turn, Turn::Reload(pause) if pause.as_secs() == reload_pause), "at {time}");
        assert_eq!(outcomes([&pending.unwrap().waiter]), [Some(false)]);
        assert_eq!(commits.peek().err(), Some(Unavailable::after_panic()));

        commits.loaded(load());
        let served =
            commits.decide(at(time), |control, _| control.ensure_cluster("served", None, Vec::new()));
        assert!(!ticks(&mut commits, time + rest - 1), "at {time}");
        assert_eq!(outcomes([&served.unwrap().waiter]), [Some(true)]);
        assert!(ticks(&mut commits, time + rest), "at {time}");
    }
}

#[test]
fn the_writer_commits_what_is_pending_before_it_stops() {
    let mut commits = CommitLoop::new(load());
    write(&mut commits, "last");
    commits.stop();
    take(&mut commits).succeeded();
    assert!(matches!(commits.next_turn(at(0), Control::tick), Turn::Stop));
}
