"""What the Windows script and the module do, under pwsh with mocked cmdlets."""

import hashlib
import re

from bootstrap import powershell
from bootstrap.mirror import DIGEST, FAKE_PROGRAM, ODD_PATH, token_for
from bootstrap.userdata import FORMATS, SETTING_FLAGS, hostile_values, render, script_in, stowline
from harness import wait_for


def script(mirror, *flags):
    server = ["--server", mirror.url, "--ca-file", str(mirror.ca), "--token", "t"]
    return render("windows", "--format", "powershell", *server, *flags)


def test_values_survive_the_round_trip(mirror, tmp_path):
    values, scripts = hostile_values(24), []
    for number, value in enumerate(values):
        form = FORMATS["windows"][number % 4]
        flags = ["--format", form, "--server", mirror.plain_url, "--token", value, "--host-name", value]
        scripts.append((f"it's Ñ {number}", script_in(form, render("windows", *flags))))
    for run, value in zip(powershell.run(tmp_path, scripts), values, strict=True):
        assert run.code == 0, run.output
        assert run.config["token"] == run.config["host-name"] == value
        assert run.config["data-dir"] == str(run.home / "ProgramData/Stowline/agent")
    assert not list(tmp_path.rglob("ran"))


def test_a_second_run_restarts_the_service_only_after_a_change(mirror, tmp_path):
    first, changed = script(mirror), script(mirror, "--attribute", "rack=r4")
    *_, run = powershell.run(tmp_path, [("one", first), ("one", first), ("one", changed)])
    services = [call.split("-")[0] for call in run.calls if "-Service" in call]
    assert services == ["New", "Restart", "Set", "Start", "Set", "Restart"]
    assert run.calls[0] == "Set-Acl Stowline O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
    data = run.home / "ProgramData/Stowline"
    command = f'"{run.program}" agent --config "{data}/agent.toml" --service\n'
    assert (run.home / "service").read_text() == command
    assert sorted(path.name for path in data.iterdir()) == ["agent", "agent.toml", "ca.pem", "started"]


def test_each_failure_stops_the_script_loudly_and_at_once(mirror, tmp_path):
    pinned = script(mirror, "--program-sha256", DIGEST)
    ours, theirs = mirror.ca.read_text().strip(), mirror.other_ca.read_text().strip()
    elsewhere = ["--program-sha256", "0" * 64, "--program-url", mirror.plain_url + ODD_PATH]
    cases = {
        "wrong CA": (pinned.replace(ours, theirs), "fetch: .*wrong CA"),
        "no CA": (pinned.replace(ours, ""), "fetch: .*wrong CA"),
        "wrong name": (pinned.replace("127.0.0.1", "localhost"), "fetch: .*wrong CA, name"),
        "wrong digest": (script(mirror, *elsewhere), "fetch: .*SHA-256"),
        "no such program": (script(mirror, "--program-sha256", "0" * 64), "fetch: .*404"),
        "program fails": (script(mirror, "--before", "sh -c 'exit 3'"), "before-1: .*3"),
        "cmdlet fails": (script(mirror, "--before", "Get-Item absent"), "before-1: .*absent"),
        "exit": (script(mirror, "--before", "exit 0"), "before-1: .*ended the script"),
        "return": (script(mirror, "--replace", "fetch=return"), "fetch: .*ended the script"),
        "exit in a block": (script(mirror, "--before", "param()\nexit"), "before-1: .*ended the script"),
        "refused": (script(mirror), "verify: .*the token has expired"),
    }
    (tmp_path / "refused").mkdir()
    (tmp_path / "refused/refusal").write_text("the token has expired")
    runs = powershell.run(tmp_path, [(name, text) for name, (text, _) in cases.items()])
    for run, (name, (_, pattern)) in zip(runs, cases.items(), strict=True):
        assert run.code == 1 and re.search(f"FAILED in step {pattern}", run.output), (name, run.output)
        assert name == "refused" or (run.calls == [] and not run.program.exists()), name


def test_commands_may_begin_as_a_script_does_and_exit_after_the_join(mirror, tmp_path):
    texts = [
        "param($Word = 'said')\necho $Word",
        "<# help #>\n# more\n[CmdletBinding()]\nParam()\necho said",
        "using namespace System.Text\necho ([StringBuilder]::new('said').ToString())",
        "#Requires -Version 5\necho said",
        "begin { echo said } end { }",
    ]
    scripts = [("one", script(mirror, "--before", text, "--after", "exit 0")) for text in texts]
    for run in powershell.run(tmp_path, scripts):
        assert run.code == 0 and "\nsaid\n" in run.output and "FAILED" not in run.output, run.output


def test_cloudbase_init_is_asked_to_run_a_persistent_script_again_however_it_ends(mirror, tmp_path):
    flags = ["--format", "cloudbase-init", "--persist", "--server", mirror.plain_url, "--token", "t"]
    cases = {
        "--before=echo a": False,
        "--after=exit 0": False,
        "--before=throw 1": True,
        "--before=exit": True,
    }
    runs = powershell.run(tmp_path, [("one", render("windows", *flags, flag)) for flag in cases])
    assert [(run.code, "FAILED" in run.output) for run in runs] == [(1002, fails) for fails in cases.values()]


def test_the_module_takes_the_parameters_of_the_ecs_module(mirror, tmp_path):
    module = stowline("module").stdout
    powershell.run(tmp_path, [("parsed", module)], suffix="psm1")

    def call(token, more):
        start = f"Import-Module '{tmp_path}/0.psm1'\nInitialize-StowlineAgent"
        return f"{start} -Server {mirror.url} -Token {token} {more}\n"

    token = token_for(mirror.ca)
    rest = f"-Version {DIGEST} -EnableTaskENI -AwsvpcBlockIMDS -AwsvpcAdditionalLocalRoutes '[]'"
    usual, every, wrong_ca, bad_list, bad_token = powershell.run(
        tmp_path,
        [
            (
                "usual",
                call(token, """-Cluster lab -EnableTaskIAMRole -LoggingDrivers '["json-file","awslogs"]'"""),
            ),
            ("every", call(token, f"{rest} -Attribute a=b,c")),
            ("wrong CA", call(token_for(mirror.other_ca), "")),
            ("bad list", call(token, "-LoggingDrivers '[syslog]'")),
            ("bad token", call("secret", "")),
        ],
    )
    assert usual.code == 0 and "-EnableTaskIAMRole has no effect" in usual.output, usual.output
    assert (usual.config["cluster"], usual.config["logging-driver"]) == ("lab", ["json-file", "awslogs"])
    assert (usual.home / "ProgramData/Stowline/ca.pem").read_text() == mirror.ca.read_text()
    assert usual.program.read_bytes() == FAKE_PROGRAM and usual.calls[-1].startswith(
        "stowline bootstrap verify"
    )
    assert (every.code, every.output.count("has no effect"), every.config["attribute"]) == (
        0,
        3,
        ["a=b", "c"],
    )
    for run, words in (
        (wrong_ca, "not the one that the token names"),
        (bad_list, "JSON"),
        (bad_token, "-Token"),
    ):
        assert run.code == 1 and words in run.output and run.calls == [], run.output


def test_the_real_server_is_trusted_and_the_real_agent_takes_the_configuration(start, network, tmp_path):
    # The server hands out only what has the headers of an x86-64 Windows program.
    program = b"MZ".ljust(0x3C, b"\0") + b"\x40\0\0\0PE\0\0\x64\x86".ljust(4096, b"\0")
    (tmp_path / "program").write_bytes(program)
    offer = f"windows-x86_64={tmp_path}/program"
    server = start("server", "--listen", f"{network.gateway}:0", "--program", offer)
    token = server.token("lab")
    flags = ["--format", "powershell", "--server", server.url, "--token", token, "--cluster", "lab"]
    rendered = render("windows", *flags, *SETTING_FLAGS, "--skip", "verify")
    assert f"/programs/{hashlib.sha256(program).hexdigest()}" in rendered
    (tmp_path / "Stowline.psm1").write_text(stowline("module").stdout)
    called = f"""
        function global:Succeed {{ $global:LASTEXITCODE = 0 }}
        Set-Alias -Scope Global "$env:ProgramFiles/Stowline/stowline.exe" Succeed
        Import-Module {tmp_path}/Stowline.psm1
        Initialize-StowlineAgent -Server {server.url} -Token {token}
    """
    for run in powershell.run(tmp_path, [("script", rendered), ("module", called)]):
        assert run.code == 0 and run.program.read_bytes() == program, run.output
        server.spawn("agent", "--config", str(run.home / "ProgramData/Stowline/agent.toml"))
    wait_for("both agents", lambda: len(server.instances("lab", filter="agentConnected == true")) == 2)
    assert len(server.instances("lab", filter="ec2InstanceId == node-1 and attribute:ssd exists")) == 1
