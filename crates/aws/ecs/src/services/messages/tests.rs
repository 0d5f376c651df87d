use stowline_model::id::{InstanceId, TaskId};
use stowline_model::service::DeploymentId;

use super::*;

const TASK: TaskId = TaskId::new(1, 2);
const NODE: InstanceId = InstanceId::new(3, 4);
const DEPLOYMENT: DeploymentId = DeploymentId(7);

/// `TASK` and `NODE` in the expected words stand for those ids, as events name them.
fn check(event: &EventKind, expected: &str) {
    let expected = expected
        .replace("TASK", &format!("(task {TASK})"))
        .replace("NODE", &format!("(container-instance {NODE})"));
    assert_eq!(event_message("web", event), format!("(service web) {expected}"));
}

#[test]
fn each_event_keeps_its_sentence() {
    let failed = |cause| EventKind::DeploymentFailed { deployment: DEPLOYMENT, cause };
    let one = || TaskList::of(&[TASK]);
    for (event, expected) in [
        (EventKind::StartedTasks(one()), "has started 1 tasks: TASK."),
        (
            EventKind::StoppedRunningTasks(TaskList::of(&[TASK; 12])),
            "has stopped 12 running tasks: TASK TASK TASK TASK TASK TASK TASK TASK TASK TASK and 2 more.",
        ),
        (EventKind::StoppedPendingTasks { count: 2 }, "stopped 2 pending tasks."),
        (EventKind::SteadyState, "has reached a steady state."),
        (EventKind::DeploymentCompleted(DEPLOYMENT), "(deployment ecs-svc/7) deployment completed."),
        (
            failed(FailureCause::CircuitBreaker),
            "(deployment ecs-svc/7) deployment failed: tasks failed to start.",
        ),
        (
            failed(FailureCause::Defect("a label".into())),
            "(deployment ecs-svc/7) deployment failed: a label.",
        ),
        (EventKind::RollingBack { to: DEPLOYMENT }, "rolling back to deployment ecs-svc/7."),
        (
            EventKind::NothingToRollBackTo(DEPLOYMENT),
            "(deployment ecs-svc/7) stays failed: there is no completed deployment to roll back to.",
        ),
        (EventKind::TasksKeepFailing, "is unable to consistently start tasks successfully."),
        (
            EventKind::Rebalancing { task: TASK, from: None, to: Some("b".into()) },
            "is not AZ balanced, and moves TASK from no zone to b.",
        ),
        (EventKind::MakingRoom { tasks: one(), instance: NODE }, "is moving TASK to make room on NODE."),
        (
            EventKind::StoppingStatefulTask(TASK),
            "is stateful, so it stops TASK before the next one starts. Its data never has two writers.",
        ),
        (
            EventKind::Released { data_hosts: vec!["a1".into()] },
            "was released, and may move to another node. Its data on a1 does not follow.",
        ),
    ] {
        check(&event, expected);
    }
}

#[test]
fn a_lack_of_room_is_told_in_the_words_that_deploy_tools_match() {
    let no_room = |instance, reason: &str| {
        Blocker::NoRoom(StoredFailure { instance, reason: reason.into(), detail: "Detail.".into() })
    };
    for (blocker, expected) in [
        (Blocker::EmptyCluster, "Reason: No Container Instances were found in your cluster."),
        (
            no_room(Some(NODE), reason::MEMORY),
            "The closest matching NODE has insufficient memory available. Detail.",
        ),
        (no_room(Some(NODE), "AGENT"), "The closest matching NODE encountered error \"AGENT\". Detail."),
        (no_room(None, "ATTRIBUTE"), "Reason: ATTRIBUTE. Detail."),
        (
            Blocker::NodeGroup { reason: "it is full".into() },
            "Reason: tasks are PROVISIONING, but it is full.",
        ),
    ] {
        let lead = "was unable to place a task because no container instance met all of its requirements.";
        check(&EventKind::Blocked(blocker), &format!("{lead} {expected}"));
    }
}

#[test]
fn each_other_blocker_keeps_its_sentence() {
    for (blocker, expected) in [
        (
            Blocker::Percentages,
            "was unable to stop or start tasks during a deployment because of the service deployment \
             configuration. Update the minimumHealthyPercent or maximumPercent value and try again.",
        ),
        (
            Blocker::ProtectedTasks { deployment: DEPLOYMENT, count: 1 },
            "(deployment ecs-svc/7) was unable to scale in due to (reason 1 tasks under protection).",
        ),
        (
            Blocker::LostNodes,
            "is not replacing its tasks on lost container instances, because more than a third of the cluster \
             is disconnected. Deregister the instances that are gone for good.",
        ),
        (
            Blocker::Data(DataBlocker::TaskOnLostNode { task: TASK, instance: NODE }),
            "is stateful, and starts no other task, because TASK may still be running on NODE, which is away. \
             `stowline services release web` lets it move, without data that is on that node.",
        ),
        (
            Blocker::Data(DataBlocker::StrandedTask { task: TASK, instance: NODE }),
            "is stateful, and starts no other task, because its stranded TASK runs on NODE. `stowline tasks \
             stranded` can stop it.",
        ),
        (
            Blocker::DataOnDrainingNode(NODE),
            "is stateful, and stays on draining NODE, which has its data. `stowline services release web` lets \
             it move, without that data.",
        ),
    ] {
        check(&EventKind::Blocked(blocker), expected);
    }
}
