//! Runs the core's jobs for the drivers of node groups, each once the state that it rests on is durable.

use stowline_control::DriverJob;

use super::{Server, Waiter};
use crate::cloud::{self, Answer};
use crate::scene::Scene;

impl Server {
    pub(super) fn take_driver_jobs(&mut self, scene: &mut Scene) {
        let decided = self.decide(scene, |_, control, now| control.take_driver_jobs(now));
        if let Some((jobs, batch)) = decided.filter(|(jobs, _)| !jobs.is_empty()) {
            self.wait(scene, batch, Waiter::Jobs(jobs));
        }
    }

    pub(super) fn run_driver_job(&mut self, scene: &mut Scene, job: DriverJob) {
        let DriverJob::Launch { machine, .. } = &job else {
            return cloud::call(scene, self.process, job, String::new());
        };
        let token = format!("{:016x}", scene.rng.u64(..));
        match self.decide(scene, |_, control, _| control.add_launch_token(machine, token.clone())) {
            Some((Ok(()), batch)) => self.wait(scene, batch, Waiter::Launch(Box::new(job), token)),
            Some((Err(error), _)) => {
                self.hear_driver(scene, Answer::Launched(machine.clone(), Err(error.to_string())));
            }
            None => {}
        }
    }

    pub(super) fn hear_driver(&mut self, scene: &mut Scene, answer: Answer) {
        self.decide(scene, |_, control, now| match answer {
            Answer::Launched(machine, outcome) => control.machine_launched(&machine, outcome, now),
            Answer::Terminated(machine, outcome) => control.machine_terminated(&machine, outcome, now),
            Answer::ListedMachine(listing, outcome) => control.machines_listed(&listing, outcome, now),
        });
    }
}
