"""The Linux script on a bare host, joining a real server over TLS."""

import tomllib

import pytest

from bootstrap.hosts import Host
from bootstrap.userdata import FORMATS, hostile_values, render, script_in
from harness import wait_for

AGENT_PID = "systemctl show --value --property MainPID stowline-agent"


@pytest.fixture
def server(network, start):
    return start("server", "--listen", f"{network.gateway}:0")


@pytest.fixture
def host(host_image, network):
    made = Host(host_image, network.name)
    yield made
    print(made.run("journalctl -n 30 -u stowline-agent; tail -n 30 /var/log/cloud-init-output.log").stdout)
    made.close()


def user_data(server, token, *flags):
    return render("linux", "--server", server.url, "--cluster", "lab", "--token", token, *flags)


def connected(server):
    return server.instances("lab", filter="agentConnected == true")


def task(server, arn):
    return server.ecs.describe_tasks(cluster="lab", tasks=[arn])["tasks"][0]


def start_toolbox(server):
    container = {"name": "idle", "image": "stowline://toolbox", "command": ["pause"], "memory": 16}
    server.ecs.register_task_definition(family="idle", containerDefinitions=[container])
    (started,) = server.ecs.run_task(cluster="lab", taskDefinition="idle")["tasks"]
    wait_for("the task to run", lambda: task(server, started["taskArn"])["lastStatus"] == "RUNNING")
    return started["taskArn"]


def test_a_bare_host_joins_runs_a_task_and_is_the_same_node_after_a_reboot(server, host, tmp_path):
    assert server.url.startswith("https:")
    token = server.token("lab")
    script = user_data(server, token, "--attribute", "rack=r4")
    host.boot(tmp_path)
    assert token not in host.output(script)
    (node,) = server.instances("lab", filter="attribute:rack == r4 and agentConnected == true")
    assert host.output("stat -c %a /etc/stowline/agent.toml /var/lib/stowline/agent").split() == [
        "600",
        "700",
    ]
    rules = host.output("nft list ruleset")
    assert "169.254.169.254" in rules and "fd00:ec2::254" in rules
    arn, pid = start_toolbox(server), host.output(AGENT_PID)

    host.output(script)
    assert (connected(server), host.output(AGENT_PID)) == ([node], pid)
    assert task(server, arn)["lastStatus"] == "RUNNING"

    host.reboot()
    wait_for("the old task to be reported", lambda: task(server, arn)["lastStatus"] == "STOPPED")
    assert wait_for("the node", lambda: connected(server)) == server.instances("lab") == [node]
    assert task(server, start_toolbox(server))["containerInstanceArn"] == node
    assert host.output("nft list ruleset").count("169.254.169.254") == rules.count("169.254.169.254")

    host.output(user_data(server, token, "--attribute", "rack=r5"))
    assert server.instances("lab", filter="attribute:rack == r5") == [node]


@pytest.mark.parametrize("flags", [["cloud-config"], ["cloud-config", "--persist"], ["mime", "--persist"]])
def test_cloud_init_joins_the_host_though_docker_waits_for_it(server, host, tmp_path, flags):
    after = "echo Ñandú >>/root/runs"
    host.boot(tmp_path, user_data(server, server.token("lab"), "--after", after, "--format", *flags))
    assert host.output("cloud-init status; cat /root/runs").split() == ["status:", "done", "Ñandú"]
    (node,) = connected(server)
    if "--persist" in flags:
        host.reboot()
        assert host.output("cloud-init status; cat /root/runs").split() == [
            "status:",
            "done",
            "Ñandú",
            "Ñandú",
        ]
        assert connected(server) == [node]


def test_each_failure_stops_the_script_loudly_and_a_sound_one_then_joins(server, host, mirror, tmp_path):
    token = server.token("lab")
    script = user_data(server, token, "--after", "touch /root/after; exit 0")
    ours = script[script.index("-----BEGIN") : script.index("\nSTOWLINE_CA\n")]
    odd_url = f"{server.url}/programs/it's$(touch)$A"
    other_program = [
        "--program-url",
        f"{server.url}/programs/linux-x86_64.sha256",
        "--program-sha256",
        "0" * 64,
    ]
    host.boot(tmp_path)
    for text, step, words in [
        (user_data(server, token, "--before", "false && true"), "before-1", ""),
        (user_data(server, token, "--before", "exit 0"), "before-1", "ended the script"),
        (script.replace(ours, mirror.other_ca.read_text()), "fetch", "certificate"),
        (user_data(server, token, *other_program), "fetch", "SHA-256"),
        (user_data(server, token, "--program-url", odd_url, "--program-sha256", "0" * 64), "fetch", odd_url),
        (script.replace(token, server.token("other")), "verify", "cluster"),
        (script.replace(token, f"stow1_{'0' * 48}_{token.split('_')[2]}"), "verify", "token"),
    ]:
        done = host.run(text)
        assert done.returncode == 1 and f"FAILED in step {step}" in done.stderr and words in done.stderr, done
        assert (host.run("test -e /usr/local/bin/stowline").returncode == 0) == (step == "verify")
    state = "systemctl show --property ActiveState,ExecMainStatus,NRestarts stowline-agent"
    given_up = {"ActiveState=failed", "ExecMainStatus=78", "NRestarts=0"}
    wait_for("the agent to give up", lambda: set(host.output(state).split()) == given_up)
    assert server.instances("lab") == [] and host.run("test -e /root/after").returncode == 1
    host.output(script)
    assert len(connected(server)) == 1


def test_a_host_without_curl_or_nft_uses_wget_and_its_package_manager(server, host, tmp_path):
    # This token has no fingerprint, as under a public CA.
    token, ca = server.token("lab").rsplit("_", 1)[0], server.environment["AWS_CA_BUNDLE"]
    assert "stowline_platform.sha256" not in user_data(server, token, "--ca-file", ca)
    # Rendered while the server is down, the script has no digest and must ask for one.
    server.server.terminate()
    server.server.wait()
    script = user_data(server, token, "--ca-file", ca)
    assert "stowline_platform.sha256" in script
    server.start("server", "--listen", server.url.removeprefix("https://"))
    host.boot(tmp_path)
    host.output("rm /usr/bin/curl; mv /usr/sbin/nft /root; echo '#!/bin/sh' >/usr/bin/apt-get")
    done = host.run(script)
    assert done.returncode == 1 and "nft is missing" in done.stderr and "step guard" in done.stderr
    host.output("echo 'case $* in *install?nftables) mv /root/nft /usr/sbin; esac' >>/usr/bin/apt-get")
    host.output(script)
    assert len(connected(server)) == 1


def test_values_survive_the_round_trip(host, mirror, tmp_path):
    host.boot(tmp_path)
    for number, value in enumerate(hostile_values(18)):
        form = FORMATS["linux"][number % 3]
        flags = ["--format", form, "--server", mirror.plain_url, "--token", value, "--host-name", value]
        text = render("linux", *flags, "--skip", "fetch,service,verify", "--after", "test ! -e ran")
        host.output(script_in(form, text))
        config = tomllib.loads(host.output("cat /etc/stowline/agent.toml"))
        assert config["token"] == config["host-name"] == value
