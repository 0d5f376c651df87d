//! A quick batch of seeds, and the evidence that the simulator itself works.

use stowline_sim::{Check, Report, Run, Sabotage, Tally};

const SEEDS: u64 = 100;
/// Any change to the product changes what each seed does, so a rare path may need more than the batch.
const MOST_SEEDS: u64 = 2000;

fn play(seed: u64, sabotage: Option<Sabotage>) -> Report {
    Run { seed, sabotage, traced: false }.play()
}

#[test]
fn a_batch_of_seeds_passes_and_meets_every_fault_and_every_path() {
    let mut tally = Tally::default();
    let missed =
        |tally: &Tally| Vec::from_iter(tally.counts().filter(|count| count.1 == 0).map(|count| count.0));
    for seed in 0..MOST_SEEDS {
        if seed >= SEEDS && missed(&tally).is_empty() {
            break;
        }
        let report = play(seed, None);
        assert_eq!(report.violations, [], "for the trace: cargo xtask sim --seed {seed}");
        tally.add(&report.tally);
    }
    println!("{tally}");

    assert!(missed(&tally).is_empty(), "it never happened that {:?}", missed(&tally));
}

#[test]
fn a_seed_replays_exactly_and_its_trace_changes_nothing() {
    let traced = |seed| Run { seed, sabotage: None, traced: true }.play();
    for seed in 0..5 {
        let report = traced(seed);
        assert!(report == traced(seed), "seed {seed}");
        assert!(report.trace != traced(seed + 1).trace, "seed {seed}");
        assert_eq!(report.tally, play(seed, None).tally, "seed {seed}");
    }
}

/// Some seed that passes without the sabotage must fail this check with it.
fn assert_caught(sabotage: Sabotage, check: Check) {
    let violation =
        |seed| play(seed, Some(sabotage)).violations.into_iter().find(|violation| violation.check == check);
    let caught = (0..MOST_SEEDS).find_map(|seed| Some((seed, violation(seed)?)));
    let (seed, violation) = caught.unwrap_or_else(|| panic!("{check:?} did not notice {sabotage:?}"));
    println!("seed {seed}: {violation}");
    assert_eq!(play(seed, None).violations, []);
}

#[test]
fn a_reply_before_its_commit_is_caught_as_a_lost_write() {
    assert_caught(Sabotage::ReplyBeforeCommit, Check::Durability);
}

#[test]
fn acting_before_the_journal_is_caught_as_a_step_back() {
    assert_caught(Sabotage::ActBeforeJournal, Check::Forward);
}

#[test]
fn an_ignored_end_of_a_pause_container_is_caught_as_a_task_that_runs_without_it() {
    assert_caught(Sabotage::IgnorePauseContainer, Check::Convergence);
}

#[test]
fn forgetting_what_has_started_is_caught_as_a_second_start_and_as_a_step_back() {
    assert_caught(Sabotage::ForgetHasStarted, Check::StartsOnce);
    assert_caught(Sabotage::ForgetHasStarted, Check::Forward);
}

#[test]
fn freeing_resources_early_is_caught_as_an_over_committed_node() {
    assert_caught(Sabotage::FreeResourcesEarly, Check::Capacity);
}

#[test]
fn a_launch_before_its_commit_is_caught_as_a_machine_without_a_record() {
    assert_caught(Sabotage::LaunchBeforeCommit, Check::Machines);
}

#[test]
fn dropped_constraints_are_caught_as_a_task_on_the_wrong_node() {
    assert_caught(Sabotage::DropConstraints, Check::Constraints);
}

#[test]
fn dropped_dependencies_are_caught_as_containers_out_of_order() {
    assert_caught(Sabotage::DropDependencies, Check::Ordering);
}

#[test]
fn an_invented_exit_code_is_caught_as_a_false_report() {
    assert_caught(Sabotage::InventExitCodes, Check::Truth);
}

#[test]
fn an_ignored_stop_is_caught_as_a_cluster_that_never_rests() {
    assert_caught(Sabotage::IgnoreStops, Check::Convergence);
}

#[test]
fn a_stopped_task_that_is_kept_is_caught_as_a_leak() {
    assert_caught(Sabotage::KeepStoppedTasks, Check::Leaks);
}

#[test]
fn a_pause_that_the_server_overlooks_is_caught_as_a_stop_without_a_cause() {
    assert_caught(Sabotage::IgnorePauses, Check::Cause);
}

#[test]
fn a_rewind_that_no_agent_shows_is_caught_as_a_stop_without_a_cause() {
    assert_caught(Sabotage::ForgetPosition, Check::Cause);
}

#[test]
fn an_admitted_copy_of_an_agent_is_caught_as_a_stop_without_a_cause() {
    assert_caught(Sabotage::IgnoreSessions, Check::Cause);
}

#[test]
fn a_skipped_handover_is_caught_as_a_second_writer() {
    assert_caught(Sabotage::SkipHandover, Check::OneWriter);
}

#[test]
fn a_release_that_nobody_asked_for_is_caught_as_a_service_that_leaves_its_data() {
    assert_caught(Sabotage::ReleaseUnasked, Check::Home);
}

#[test]
fn a_dropped_pin_is_caught_as_a_second_build() {
    assert_caught(Sabotage::DropPins, Check::OneBuild);
}

#[test]
fn blaming_tasks_for_a_broken_node_is_caught_as_a_wrongly_tripped_breaker() {
    assert_caught(Sabotage::BlameTasks, Check::Breaker);
}
