"""Terraform with the real AWS provider."""

from concurrent.futures import ThreadPoolExecutor

from harness import docker, wait_for
from services.fleet import NO_DELAYS, service, simulate, tasks
from services.terraform_cli import Terraform

WAIT_CALLS = {"ListServiceDeployments", "DescribeServiceDeployments"}


def destroy(stowline, terraform, cluster, *variables):
    """The provider retries DeleteCluster while the cluster has instances, so one run is enough."""
    names = stowline.ecs.list_services(cluster=cluster)["serviceArns"]

    def services_are_gone():
        return destroyed.done() or all(service(stowline, it, cluster)["status"] == "INACTIVE" for it in names)

    with ThreadPoolExecutor() as pool:
        destroyed = pool.submit(terraform.run, "destroy", "-auto-approve", *variables)
        wait_for("the services to go", services_are_gone)
        for arn in [] if destroyed.done() else stowline.instances(cluster):
            stowline.ecs.deregister_container_instance(cluster=cluster, containerInstance=arn)
        destroyed.result()
    assert stowline.ecs.describe_clusters(clusters=[cluster])["clusters"][0]["status"] == "INACTIVE"
    assert stowline.ecs.list_task_definitions()["taskDefinitionArns"] == []


def web_containers(stowline):
    found = tasks(stowline, "demo", serviceName="web")
    assert {(task["lastStatus"], task["healthStatus"]) for task in found} == {("RUNNING", "HEALTHY")}
    return [it["runtimeId"] for task in found for it in task["containers"] if it["name"] == "web"]


def releases(containers):
    return [docker("exec", it, "sh", "-c", "echo $RELEASE").strip() for it in containers]


def a_service_on_real_containers(stowline):
    for name in ("one", "two"):
        stowline.agent(name, "demo")
    terraform = Terraform(stowline, "terraform")

    called = terraform.apply_and_plan_nothing("-var=extras=false")
    assert called >= WAIT_CALLS | {"GetCallerIdentity", "CreateService"}
    first = web_containers(stowline)
    assert releases(first) == ["1", "1"]

    update = ("-var=extras=false", "-var=release=2", "-var=replicas=3")
    assert terraform.apply_and_plan_nothing(*update) >= WAIT_CALLS | {"UpdateService"}
    second = web_containers(stowline)
    assert releases(second) == ["2", "2", "2"]

    destroy(stowline, terraform, "demo", *update)
    assert not set(docker("ps", "--quiet", "--no-trunc").split()) & {*first, *second}


def everyday_arguments_on_simulated_nodes(stowline):
    simulate(stowline, 3, "everyday")
    terraform = Terraform(stowline, "everyday")
    terraform.apply_and_plan_nothing()
    assert service(stowline, "daemon", "everyday")["runningCount"] == 3

    called = terraform.apply_and_plan_nothing("-var=release=2")
    assert "UpdateService" in called and "DeleteService" not in called
    assert service(stowline, "fargate", "everyday")["tags"] == [{"key": "team", "value": "checkout"}]
    destroy(stowline, terraform, "everyday", "-var=release=2")


def test_both_configurations_apply_update_and_destroy_with_empty_plans_between(start, busybox):
    # Side by side, because each spends minutes on the provider's starts and fixed pauses.
    with ThreadPoolExecutor() as pool:
        everyday = pool.submit(everyday_arguments_on_simulated_nodes, start("server", *NO_DELAYS))
        a_service_on_real_containers(start("server"))
        everyday.result()


def test_a_definition_gains_the_defaults_that_the_provider_expects_and_no_others(start):
    ecs = start("server").ecs
    given = {
        "name": "app",
        "image": "example/app",
        "memory": 64,
        "portMappings": [{"containerPort": 9300}],
        "healthCheck": {"command": ["CMD", "true"]},
    }
    for _ in range(2):
        ecs.register_task_definition(family="app", networkMode="awsvpc", containerDefinitions=[given])
        (shown,) = ecs.describe_task_definition(taskDefinition="app")["taskDefinition"][
            "containerDefinitions"
        ]
        assert shown["healthCheck"] == {
            "command": ["CMD", "true"],
            "interval": 30,
            "timeout": 5,
            "retries": 3,
        }
        assert shown["portMappings"] == [{"containerPort": 9300, "hostPort": 9300, "protocol": "tcp"}]
        assert (shown["mountPoints"], shown["volumesFrom"]) == ([], [])
