"""ecs-deploy, boto3's service waiters and the AWS CLI's identity check."""

import pytest
from botocore.exceptions import WaiterError

from harness import QUICK_WAITER, docker
from services.fleet import NO_DELAYS, service, simulate, tasks, wait_until_stable


def create_web(stowline, image, count):
    container = {"name": "web", "image": image, "memory": 32, "command": ["sleep", "600"], "stopTimeout": 2}
    stowline.ecs.register_task_definition(family="web", containerDefinitions=[container])
    stowline.ecs.create_service(serviceName="web", taskDefinition="web", desiredCount=count)
    wait_until_stable(stowline, "web")


def test_ecs_deploy_deploys_scales_and_runs(start, busybox):
    stowline = start("up", *NO_DELAYS)
    create_web(stowline, busybox, 1)

    def ecs_deploy(*arguments):
        done = stowline.tool("ecs", arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    timing = ("--timeout", "90", "--sleep-time", "1")
    assert "Deployment successful" in ecs_deploy("deploy", "default", "web", "-e", "web", "V", "2", *timing)
    (task,) = tasks(stowline, serviceName="web")
    assert docker("exec", task["containers"][0]["runtimeId"], "sh", "-c", "echo $V") == "2\n"
    assert stowline.ecs.list_task_definitions()["taskDefinitionArns"] == [task["taskDefinitionArn"]]

    assert "Scaling successful" in ecs_deploy("scale", "default", "web", "2", *timing)
    assert service(stowline, "web")["runningCount"] == 2

    printed = ecs_deploy("run", "default", "web", "1", "-c", "web", '["sh", "-c", "exit 7"]')
    arns = [word for word in printed.split() if ":task/" in word]
    stowline.ecs.get_waiter("tasks_stopped").wait(tasks=arns, WaiterConfig=QUICK_WAITER)
    (task,) = stowline.ecs.describe_tasks(tasks=arns)["tasks"]
    assert task["containers"][0]["exitCode"] == 7


def test_the_waiters_follow_a_service_to_its_end(start):
    stowline = start("server", *NO_DELAYS)
    simulate(stowline, 2)
    create_web(stowline, "example/web", 3)
    forced = stowline.ecs.update_service(service="web", forceNewDeployment=True)["service"]["deployments"]
    wait_until_stable(stowline, "web")
    (settled,) = service(stowline, "web")["deployments"]
    assert (settled["id"], settled["runningCount"], settled["desiredCount"]) == (forced[0]["id"], 3, 3)

    stowline.ecs.delete_service(service="web", force=True)
    stowline.ecs.get_waiter("services_inactive").wait(services=["web"], WaiterConfig=QUICK_WAITER)
    assert tasks(stowline) == []
    with pytest.raises(WaiterError, match="terminal failure.*INACTIVE"):
        wait_until_stable(stowline, "web")


@pytest.mark.parametrize("waiter", ["services_stable", "services_inactive"])
def test_a_waiter_fails_at_once_on_a_name_that_does_not_exist(start, waiter):
    with pytest.raises(WaiterError, match="terminal failure.*MISSING"):
        start("server").ecs.get_waiter(waiter).wait(services=["nothing"], WaiterConfig=QUICK_WAITER)


def test_the_caller_is_identified_only_with_the_right_key(start):
    stowline = start("server", "--account-id", "123456789012")
    identity = stowline.aws("sts", "get-caller-identity")
    assert (identity["Account"], identity["Arn"]) == ("123456789012", "arn:aws:iam::123456789012:root")
    refused = stowline.tool("aws", ["sts", "get-caller-identity"], AWS_SECRET_ACCESS_KEY="wrong")
    assert refused.returncode != 0 and "Signature" in refused.stderr, refused.stderr
