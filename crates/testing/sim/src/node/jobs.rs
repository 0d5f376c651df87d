//! Turns actions into calls to the engine and its replies into outcomes, with the retries and time limits
//! of `supervisor/{operations,upkeep}.rs` in `stowline-agent`.

use std::collections::BTreeMap;

use stowline_lifecycle::{Action, Exit, Failure, Found, Image, Operation, Outcome, Started, Verdict};
use stowline_model::id::TaskId;
use stowline_model::observation::{self, RuntimeKind};
use stowline_model::spec::ImagePin;

use super::Host;
use super::agent::{Agent, Event};
use super::engine::{CREATE_TIMEOUT, Call, Reply, Request};
use crate::Sabotage;
use crate::scene::{MINUTE, Name, SECOND, Scene, trace};
use crate::tally::{Fault, Path};

pub(crate) const SWEEP_PAUSE: u64 = 10 * MINUTE;
const RETRY_PAUSE: u64 = 500;
const DISCARD_PAUSE: u64 = 5 * SECOND;
const REMOVAL_PAUSE: u64 = 10 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId(u64);

#[derive(Clone, Copy)]
struct Job {
    task: TaskId,
    /// `None` for the removal of the whole task.
    action: Option<Action>,
    /// The one that is under way.
    call: Call,
    failing_since: Option<u64>,
}

#[derive(Default)]
pub(super) struct Jobs {
    running: BTreeMap<JobId, Job>,
    last: u64,
}

enum Next {
    Call(Call, u64),
    Answer(Outcome),
    /// It runs, so its exit is the next answer.
    AnswerAndWait(Outcome),
    Finish,
}

impl Job {
    /// Whether the call has not yet been failing for as long as a create may take.
    fn is_worth_repeating(&mut self, now: u64) -> bool {
        now - *self.failing_since.get_or_insert(now) < CREATE_TIMEOUT
    }

    fn next(&mut self, reply: Reply, now: u64) -> Next {
        let again = Next::Call(self.call, RETRY_PAUSE);
        let reason = || format!("EngineError: {reply:?}");
        Next::Answer(match (self.call, &reply) {
            (_, Reply::Pulled(digest)) => Outcome::Pulled(Image { id: None, digest: Some(digest.clone()) }),
            (_, &Reply::Broken(fault)) => Outcome::CreateFailed(Failure { reason: reason(), fault }),
            (Call::Create, Reply::Done) => {
                Outcome::Created { runtime: RuntimeKind::Docker, id: "id".to_owned() }
            }
            (Call::Pull | Call::Create, Reply::Unreachable) if self.is_worth_repeating(now) => return again,
            (Call::Pull, _) => Outcome::PullFailed(reason().into()),
            (Call::Create, _) => Outcome::CreateFailed(reason().into()),

            (Call::Start | Call::Restart, Reply::Done) => {
                return Next::AnswerAndWait(Outcome::Started(Started::default()));
            }
            (Call::Start | Call::Restart, Reply::Unreachable) => Outcome::InDoubt,
            (Call::Start | Call::Restart, Reply::TimedOut) => Outcome::Lost(reason().into()),
            (Call::Start | Call::Restart, _) => Outcome::StartFailed(reason().into()),

            (Call::Probe(number), reply) => {
                let verdict = match reply {
                    Reply::Done => Verdict::Passed,
                    Reply::Ill => Verdict::Failed { output: "ill".to_owned() },
                    _ => Verdict::Unknown,
                };
                Outcome::Probed { number, verdict }
            }
            (Call::Discard, Reply::Done) => Outcome::Discarded,
            (Call::Discard, _) => return Next::Call(Call::Discard, DISCARD_PAUSE),
            (Call::Remove, Reply::Done) => return Next::Finish,
            (Call::Remove, _) => return Next::Call(Call::Remove, REMOVAL_PAUSE),

            (_, Reply::Unreachable) => return again,
            (Call::Signal, _) => Outcome::Signalled,
            (Call::Kill, reply) => Outcome::Killed { problem: (*reply != Reply::Done).then(reason) },
            (Call::Inspect, Reply::Found(found @ Found::Running(_))) => {
                return Next::AnswerAndWait(Outcome::Inspected(found.clone()));
            }
            (Call::Inspect, Reply::Found(found)) => Outcome::Inspected(found.clone()),
            (Call::Wait, Reply::Found(Found::Exited(exit))) => Outcome::Exited(*exit),
            (Call::Wait, Reply::Found(Found::Missing)) => Outcome::Exited(Exit::default()),
            (Call::Inspect | Call::Wait, _) if self.is_worth_repeating(now) => return again,
            (Call::Inspect | Call::Wait, _) => Outcome::Lost(reason().into()),
        })
    }
}

impl Agent {
    pub(super) fn launch(&mut self, scene: &mut Scene, host: &Host, task: TaskId, action: Action) {
        if !matches!(action.operation, Operation::Probe { .. }) {
            trace!(
                scene,
                "{} {} {:?}",
                host.name(),
                Name::Container(task, action.container),
                action.operation
            );
        }
        let call = match action.operation {
            Operation::Pull => Call::Pull,
            Operation::Create => Call::Create,
            Operation::Start if action.run == 0 => Call::Start,
            Operation::Start => Call::Restart,
            Operation::Inspect => Call::Inspect,
            Operation::Discard => Call::Discard,
            Operation::Probe { number } => Call::Probe(number),
            Operation::Signal => Call::Signal,
            Operation::Kill => Call::Kill,
            Operation::CancelPull => {
                let pull = Some(Action { operation: Operation::Pull, ..action });
                return self.jobs.running.retain(|_, job| (job.task, job.action) != (task, pull));
            }
        };
        if call == Call::Kill {
            scene.saw(Path::Killed);
        }
        self.begin(scene, host, task, Some(action), call);
        if matches!(call, Call::Start | Call::Restart) && scene.strikes(Fault::CrashDuringStart, host.name())
        {
            self.exit = Some(super::Exit::Crashed);
        }
    }

    /// Ends the task's jobs, and removes its containers.
    pub(super) fn remove(&mut self, scene: &mut Scene, host: &Host, task: TaskId) {
        trace!(scene, "{} removes {}", host.name(), Name::Task(task));
        self.jobs.running.retain(|_, job| job.task != task);
        self.begin(scene, host, task, None, Call::Remove);
    }

    /// Removes the containers that no task owns.
    pub(super) fn sweep(&mut self, scene: &mut Scene, host: &mut Host) {
        let swept = host.engine.sweep(scene, |task| self.tasks.contains_key(&task));
        host.after(scene, if swept { SWEEP_PAUSE } else { REMOVAL_PAUSE }, Event::Sweep);
    }

    fn begin(&mut self, scene: &mut Scene, host: &Host, task: TaskId, action: Option<Action>, call: Call) {
        self.jobs.last += 1;
        let job = Job { task, action, call, failing_since: None };
        self.call(scene, host, JobId(self.jobs.last), job, 0);
    }

    fn call(&mut self, scene: &mut Scene, host: &Host, id: JobId, job: Job, pause: u64) {
        let Some(task) = self.tasks.get(&job.task).filter(|_| self.exit.is_none()) else { return };
        let index = job.action.map_or(0, |action| action.container);
        let digest = match (job.call, &task.spec.containers[index].pin) {
            (Call::Pull, Some(ImagePin::Digest(pin))) => Some(pin.clone()),
            (Call::Create, _) => task.lifecycle.image(index).digest,
            _ => None,
        };
        let request = Request {
            call: job.call,
            container: (job.task, index),
            digest,
            blueprint: (job.call == Call::Create).then(|| scene.blueprint(&task.spec)),
            caller: (host.life, id),
            sent_at: scene.now + pause,
        };
        self.jobs.running.insert(id, job);
        host.engine.send(scene, request);
    }

    pub(super) fn proceed(&mut self, scene: &mut Scene, host: &Host, id: JobId, reply: Reply) {
        let Some(mut job) = self.jobs.running.remove(&id) else { return };
        let mut outcome = match job.next(reply, scene.now) {
            Next::Call(call, pause) => return self.call(scene, host, id, Job { call, ..job }, pause),
            Next::Finish => return self.removed(scene, host, job.task),
            Next::Answer(outcome) => outcome,
            Next::AnswerAndWait(outcome) => {
                self.call(scene, host, id, Job { call: Call::Wait, failing_since: None, ..job }, 0);
                outcome
            }
        };
        let Some(action) = job.action else { return };
        match &mut outcome {
            Outcome::Exited(exit) if scene.sabotage == Some(Sabotage::InventExitCodes) => exit.code = Some(0),
            Outcome::CreateFailed(failure) if scene.sabotage == Some(Sabotage::BlameTasks) => {
                failure.fault = Some(observation::Fault::Task);
            }
            Outcome::InDoubt => scene.saw(Path::StartInDoubt),
            Outcome::Inspected(Found::Running(_)) => scene.saw(Path::Adopted),
            _ => {}
        }
        if !matches!(outcome, Outcome::Probed { .. }) {
            trace!(
                scene,
                "{} {} hears {outcome:?}",
                host.name(),
                Name::Container(job.task, action.container)
            );
        }
        self.obey(scene, host, job.task, action.answer(outcome), false);
    }
}
