//! Why a task that has a node is held back on purpose.

use stowline_control::Control;
use stowline_model::observation::TaskStatus;
use stowline_model::record::LaunchedTask;
use stowline_wire::stowline::diagnosis::{Condition, Diagnosis};

pub(crate) fn diagnose(control: &Control, live: &LaunchedTask) -> Option<Diagnosis> {
    let LaunchedTask { task, launch } = live;
    if task.stop.is_some() || task.observation.status != TaskStatus::Pending {
        return None;
    }
    let host = &control.any_instance(task.instance)?.record.facts.host_name;
    let (headline, why) = if task.awaits_daemons {
        (
            format!("It waits for the daemons on its node {host} to become healthy"),
            "The node has just connected. The task starts within a minute of that in any case",
        )
    } else if control.awaits_images(live) {
        (
            "It waits for its deployment's first task to look the images up".to_owned(),
            "All of the deployment's tasks then run the same builds",
        )
    } else {
        // Until its images are there, the pull is what it waits for.
        let old = launch.spec.replaces.iter().find(|&&id| control.task(id).is_some());
        let old = old.filter(|_| task.observation.images_ready)?;
        (
            format!("It waits for task {:.8}, which it replaces, to stop", old.to_string()),
            "Its service is stateful, and its data never has two writers",
        )
    };
    let mut diagnosis = Diagnosis::new(Condition::Waiting, headline);
    diagnosis.note(why);
    Some(diagnosis)
}
