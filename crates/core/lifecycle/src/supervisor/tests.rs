use std::iter;

use stowline_model::id::TaskId;
use stowline_model::observation::{Fault, RuntimeKind};
use stowline_model::secrets::Purpose;
use stowline_model::spec::{ContainerSpec, Namespace, TaskSpec};

use super::*;
use crate::retry::{CallError, ErrorKind};
use crate::{ContainerFailure, Exit, Image, Started};

const NOW: Timestamp = Timestamp(1000);
const WINDOW: Duration = Duration::from_secs(10);

fn spec() -> TaskSpec {
    TaskSpec {
        containers: vec![ContainerSpec { essential: true, ..Default::default() }],
        ..Default::default()
    }
}

fn spec_with_secret() -> TaskSpec {
    let mut spec = spec();
    spec.containers[0].secrets.insert("A".into(), "a".into());
    spec
}

fn supervise(spec: TaskSpec) -> TaskSupervisor {
    let (task_arn, cluster, region, origin, gpus) = Default::default();
    let (task, spec, runtimes) = (TaskId::new(1, 1), Arc::new(spec), vec![RuntimeKind::Docker]);
    let assignment = Arc::new(Assignment { task, task_arn, cluster, region, spec, origin, runtimes, gpus });
    let options =
        Options { lifecycle: Settings::default(), cleanup_wait: Duration::ZERO, retry_window: WINDOW };
    TaskSupervisor::new(
        TaskRecord { assignment, progress: Progress::default() },
        false,
        Some(0),
        options,
        NOW,
    )
}

/// Names the task's effects so far. A job goes by its last call.
fn effects(task: &mut TaskSupervisor) -> Vec<String> {
    let name = |effect| match effect {
        Effect::Run(mut job) => {
            let calls = iter::from_fn(|| {
                let (_, call) = job.next_call()?;
                job.handle(Ok(Reply::Done), Duration::ZERO);
                Some(call)
            });
            Some(format!("{:?}", calls.last().unwrap()))
        }
        Effect::Await(Barrier::Journal(_)) => Some("journal".to_owned()),
        Effect::Await(Barrier::LastOutput) => Some("last output".to_owned()),
        Effect::Report(report) => Some(format!("report {:?}", report.observation.status)),
        Effect::CancelPull(_) | Effect::Publish(_) => None,
    };
    iter::from_fn(|| task.poll_effect()).filter_map(name).collect()
}

fn answer(task: &mut TaskSupervisor, outcome: Outcome) -> Vec<String> {
    task.handle(Input::Lifecycle(Event::Container { container: 0, run: 0, outcome }), NOW);
    effects(task)
}

fn pass(task: &mut TaskSupervisor) -> Vec<String> {
    task.barrier_passed();
    effects(task)
}

fn settle(task: &mut TaskSupervisor) -> Vec<String> {
    while !task.held.is_empty() {
        task.barrier_passed();
    }
    effects(task)
}

fn created() -> Outcome {
    Outcome::Created { runtime: RuntimeKind::Docker, id: "id".to_owned() }
}

#[test]
fn a_start_and_each_report_wait_for_their_own_journal_write() {
    let mut task = supervise(spec());
    assert_eq!(effects(&mut task), ["Pull", "journal"]);
    assert_eq!(answer(&mut task, Outcome::Pulled(Image::default())), ["ReadNetwork", "journal"]);
    assert_eq!(answer(&mut task, created()), ["journal"]);
    assert_eq!([pass(&mut task), pass(&mut task)], [["report Pending"], ["report Pending"]]);
    assert_eq!(pass(&mut task), ["Start", "report Pending"]);
}

#[test]
fn the_last_report_waits_for_the_output_and_the_removal_for_the_release() {
    let mut task = supervise(spec());
    for outcome in [Outcome::Pulled(Image::default()), created(), Outcome::Started(Started::default())] {
        answer(&mut task, outcome);
    }
    settle(&mut task);
    assert_eq!(answer(&mut task, Outcome::Exited(Exit::default())), ["journal"]);
    assert_eq!(pass(&mut task), ["last output", "ReleaseSandbox"]);
    assert_eq!((pass(&mut task), task.next_timer(NOW)), (vec!["report Stopped".to_owned()], None));
    task.handle(Input::Release, NOW);
    assert_eq!(task.next_timer(NOW), None);
    settle(&mut task);
    assert_eq!(task.next_timer(NOW), Some(Timer::RemoveNow));
}

#[test]
fn the_sandbox_is_not_released_while_a_create_could_set_it_up_again() {
    let mut task = supervise(TaskSpec { pid_mode: Namespace::Task, ..spec() });
    answer(&mut task, Outcome::Pulled(Image::default()));
    task.handle(Input::Release, NOW);
    let before = settle(&mut task);
    assert!(before.contains(&"report Stopped".to_owned()) && !before.contains(&"ReleaseSandbox".to_owned()));
    assert_eq!(answer(&mut task, created()), ["ReleaseSandbox"]);
}

fn job(operation: Operation, spec: &TaskSpec) -> Job {
    Job::for_action(Action { container: 0, run: 0, operation }, spec, Image::default(), false, WINDOW)
}

/// Fails the call `failing` in this way for up to an hour. Returns the job's outcome and how many seconds it took.
fn fail(mut job: Job, failing: Call, kind: ErrorKind) -> Option<(Outcome, u64)> {
    let mut uptime = Duration::ZERO;
    while let Some((pause, call)) = job.next_call().filter(|_| uptime.as_secs() < 3600) {
        uptime += pause;
        let result = if call == failing { Err(CallError::new(kind, "no")) } else { Ok(Reply::Done) };
        if let Some(Input::Lifecycle(Event::Container { outcome, .. })) = job.handle(result, uptime) {
            return Some((outcome, uptime.as_secs()));
        }
    }
    None
}

#[test]
fn each_call_is_repeated_as_its_policy_says() {
    use ErrorKind::{Missing, Refused, TimedOut, Unreachable};
    let failure = |reason: &str| ContainerFailure::from(reason.to_owned());
    let timed_out = failure("DockerTimeoutError: Could not transition to started; no");
    let not_inspected = Outcome::Lost(failure("CannotInspectContainerError: no"));
    let not_created = Outcome::CreateFailed(failure("CannotCreateContainerError: no"));
    for (operation, call, kind, expected) in [
        (Operation::Create, Call::Create, Unreachable, Some((not_created.clone(), 10))),
        (Operation::Create, Call::Create, Refused, Some((not_created, 0))),
        (Operation::Start, Call::Start, Unreachable, Some((Outcome::InDoubt, 0))),
        (Operation::Start, Call::Start, TimedOut, Some((Outcome::Lost(timed_out), 0))),
        (Operation::Inspect, Call::Inspect, Unreachable, None),
        (Operation::Inspect, Call::Inspect, Refused, Some((not_inspected, 10))),
        (Operation::Inspect, Call::Inspect, Missing, Some((Outcome::Inspected(crate::Found::Missing), 0))),
        (Operation::Signal, Call::Signal, Unreachable, None),
        (Operation::Signal, Call::Signal, Refused, Some((Outcome::Signalled, 0))),
        (Operation::Kill, Call::Kill, Refused, Some((Outcome::Killed { problem: Some("no".into()) }, 0))),
        (Operation::Discard, Call::Discard, Refused, None),
    ] {
        assert_eq!(fail(job(operation, &spec()), call, kind), expected, "{call:?} {kind:?}");
    }
}

#[test]
fn a_server_that_stays_away_fails_only_what_needs_a_secret() {
    assert_eq!(job(Operation::Pull, &spec()).next_call(), Some((Duration::ZERO, Call::Pull)));
    assert_eq!(job(Operation::Create, &spec()).next_call(), Some((Duration::ZERO, Call::PrepareCreate)));
    let pull =
        |kind| fail(job(Operation::Pull, &spec_with_secret()), Call::FetchSecrets(Purpose::Check), kind);
    let Some((Outcome::PullFailed(ContainerFailure { reason, fault: None }), 180..=185)) =
        pull(ErrorKind::Unreachable)
    else {
        panic!("{:?}", pull(ErrorKind::Unreachable));
    };
    assert!(reason.starts_with("ResourceInitializationError") && reason.contains("was away"), "{reason}");
    let refused = pull(ErrorKind::Refused);
    assert!(matches!(
        refused,
        Some((Outcome::PullFailed(ContainerFailure { fault: Some(Fault::Task), .. }), 0))
    ));
}

#[test]
fn a_container_whose_secrets_were_lost_is_created_again_before_its_start() {
    let (mut job, mut calls) = (job(Operation::Start, &spec_with_secret()), Vec::new());
    assert_eq!(job.handle(Ok(Reply::CreateAgain), Duration::ZERO), None);
    while let Some((_, call)) = job.next_call() {
        calls.push(call);
        assert_eq!(job.handle(Ok(Reply::Done), Duration::ZERO), None);
    }
    let fetch = Call::FetchSecrets(Purpose::Create);
    assert_eq!(calls, [fetch, Call::PrepareCreate, Call::Create, Call::ReadNetwork, Call::Start]);
}

#[test]
fn one_refused_wait_for_the_pause_container_does_not_stop_the_task() {
    let mut task = supervise(TaskSpec { pid_mode: Namespace::Task, ..spec() });
    answer(&mut task, Outcome::Pulled(Image::default()));
    task.handle(Input::Lifecycle(Event::Container { container: 0, run: 0, outcome: created() }), NOW);
    let Some(Effect::Run(mut watch)) = task.effects.pop_back() else { panic!("nothing watches it") };
    let refused = || Err(CallError::new(ErrorKind::Refused, "no"));
    assert_eq!(watch.handle(refused(), Duration::ZERO), None);
    assert_eq!(watch.handle(refused(), WINDOW / 2), None);
    assert!(
        matches!(watch.handle(refused(), WINDOW), Some(Input::PauseEnded(reason)) if reason.contains("is lost"))
    );
}
