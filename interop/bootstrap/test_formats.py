"""Every combination of system, format and options, checked by the programs that would read it."""

import re
import subprocess
import tomllib

import pytest

from bootstrap import powershell
from bootstrap.mirror import DIGEST, FAKE_PROGRAM, ODD_PATH
from bootstrap.userdata import SETTINGS, combinations, render, script_in, stowline, wrappers
from harness import docker

SCHEMA = """
import glob, yaml
from cloudinit.config.schema import get_schema, validate_cloudconfig_schema
paths = glob.glob("/data/*.cloud-config")
for path in paths:
    config = yaml.safe_load(open(path))
    assert set(config) <= {"write_files", "runcmd"}, path
    validate_cloudconfig_schema(config, get_schema(), strict=True)
print(len(paths))
"""


def render_all(os, mirror, folder):
    """Writes each user data to the folder, checks them all, and returns the scripts with their options."""
    pin = ["--program-sha256", DIGEST]
    programs = [[], pin, [*pin, "--program-url", mirror.plain_url + ODD_PATH]]
    scripts, paths = {}, []
    for server in [mirror.url, "--ca-file", str(mirror.ca)], [mirror.plain_url]:
        for options in combinations(os, programs):
            inner = set()
            for form, persist in wrappers(os):
                flags = ["--cluster", "win-lab", "--token", "t", "--server", *server, *options.flags]
                text = render(os, "--format", form, *persist, *flags)
                assert text.isascii() or os == "linux"
                paths.append(folder / f"{len(paths)}.{form}")
                paths[-1].write_text(text)
                script = script_in(form, text).removeprefix("#ps1_sysnative\n")
                inner.add(script.replace("exit 1002\n", "if ($StowlineFault) { exit 1 }\n"))
            # Every wrapper must give back the same script, so one check of it stands for all.
            (script,) = inner
            scripts[script] = options
    checked = stowline("check", *map(str, paths))
    assert (checked.returncode, checked.stderr) == (0, "")
    return scripts


def assert_config(config, options):
    assert (config["cluster"], config["token"]) == ("win-lab", "t")
    assert ("ca-file" in config) == config["server"].startswith("https:")
    assert {name: config[name] for name in SETTINGS if name in config} == (
        SETTINGS if options.has_settings else {}
    )


def test_linux_output_passes_shellcheck_the_cloud_init_schema_and_a_toml_parser(mirror, host_image, tmp_path):
    scripts = render_all("linux", mirror, tmp_path)
    for number, (script, options) in enumerate(scripts.items()):
        (tmp_path / f"{number}.sh").write_text(script)
        configs = re.findall(r"<<'STOWLINE_CONFIG'\n(.*)^STOWLINE_CONFIG$", script, re.DOTALL | re.MULTILINE)
        assert len(configs) == ("configure" in options.kept)
        for config in map(tomllib.loads, configs):
            assert_config(config, options)
            assert config.get("block-instance-metadata", False) == ("guard" in options.kept)
    subprocess.run(["shellcheck", *tmp_path.glob("*.sh")], check=True)
    container = ["run", "--rm", "--network", "none", "--volume", f"{tmp_path}:/data:ro", host_image]
    assert int(docker(*container, "python3", "-c", SCHEMA)) == len(list(tmp_path.glob("*.cloud-config"))) > 0


def test_windows_output_parses_as_5_1_and_runs(mirror, tmp_path):
    scripts = render_all("windows", mirror, tmp_path)
    for number, options in enumerate(scripts.values()):
        if "fetch" not in options.kept:
            program = powershell.Run(tmp_path / f"m{number}", 0, "").program
            program.parent.mkdir(parents=True)
            program.write_bytes(FAKE_PROGRAM)
    runs = powershell.run(tmp_path, [(f"m{number}", script) for number, script in enumerate(scripts)])
    for run, options in zip(runs, scripts.values(), strict=True):
        assert run.code == 0 and run.output.endswith("finished\n"), run.output
        assert run.program.read_bytes() == FAKE_PROGRAM
        assert ("Ñandú" in run.output) == ("--after" in options.flags)
        assert ("New-Service StowlineAgent Automatic" in run.calls) == ("service" in options.kept)
        assert any(call.startswith("stowline bootstrap verify") for call in run.calls) == (
            "verify" in options.kept
        )
        if "configure" in options.kept:
            assert_config(run.config, options)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--os", "windows", "--format", "shell"], "not a format for Windows"),
        (["--os", "windows", "--after", "echo a >> /etc/ecs/ecs.config"], "Linux path"),
        (["--os", "windows", "--block-instance-metadata"], "cannot be honoured"),
        (["--os", "linux", "--before", "Import-Module ECSTools"], "PowerShell"),
        (["--os", "linux", "--skip", "fetch", "--replace", "fetch=true"], "twice"),
        (["--os", "linux", "--program-url", "https://mirror.test/a"], "--program-sha256"),
        (["--os", "linux", "--attribute", "a=$(id)"], "attribute a"),
        (["--os", "linux", "--after", "#" * 16_000], "size limit"),
    ],
)
def test_a_usage_error_exits_2_and_writes_nothing(mirror, flags, words):
    done = stowline("render", "--server", mirror.plain_url, "--token", "t", *flags)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_check_exits_1_and_names_the_line(tmp_path):
    path = tmp_path / "user-data"
    path.write_text("<powershell>\nImport-Module ECSTools\nsudo iptables --list\n</powershell>")
    done = stowline("check", str(path))
    assert done.returncode == 1 and done.stderr.startswith(f"{path}:3: error: `sudo` is a Linux command")
