"""Renders user data, and takes the script out of it as each consumer would."""

import email
import itertools
import random
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from harness import PROGRAM

FORMATS = {
    "linux": ["shell", "cloud-config", "mime"],
    "windows": ["powershell", "ec2launch-v1", "ec2launch-v2", "cloudbase-init"],
}
STEPS = {
    "linux": ["fetch", "configure", "guard", "service", "verify"],
    "windows": ["fetch", "configure", "service", "verify"],
}
SETTINGS = {
    "attribute": ["path=C:\\a b", "ssd"],
    "logging-driver": ["awslogs", "syslog"],
    "reserved-memory": 256,
    "image-pull-behavior": "prefer-cached",
    "allow-host-processes": True,
    "advertise-address": "node.test",
    "host-name": "node-1",
}
SETTING_FLAGS = [
    f"--{name}" if one is True else f"--{name}={one}"
    for name, value in SETTINGS.items()
    for one in (value if isinstance(value, list) else [value])
]


def stowline(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([PROGRAM, "bootstrap", *arguments], capture_output=True, text=True)


def render(os: str, *flags: str) -> str:
    done = stowline("render", "--os", os, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def script_in(form: str, text: str) -> str:
    match form:
        case "cloud-config":
            return str(yaml.safe_load(text)["write_files"][0]["content"])
        case "mime":
            _, part = email.message_from_string(text).walk()
            payload = part.get_payload(decode=True)
            assert isinstance(payload, bytes)
            return payload.decode()
        case "ec2launch-v1":
            (script,) = re.findall(r"<powershell>\n(.*?)</powershell>", text, re.DOTALL | re.IGNORECASE)
            return str(script)
        case "ec2launch-v2":
            return str(yaml.safe_load(text)["tasks"][0]["inputs"][0]["content"])
        case _:
            return text


@dataclass(frozen=True)
class Options:
    """The flags of one combination, less the format and the server, and what they ask for."""

    flags: tuple[str, ...]
    kept: frozenset[str]
    has_settings: bool


def combinations(os: str, programs: Sequence[Sequence[str]]) -> Iterator[Options]:
    """Yields each choice of program, with and without the extras, under each change to the steps."""
    steps = STEPS[os]
    changes = [([], steps), (["--skip", ",".join(steps)], [])]
    changes += [([f"--replace={step}=echo 'my {step}'" for step in steps], [])]
    changes += [(["--skip", step], [other for other in steps if other != step]) for step in steps]
    for (change, kept), program, extras in itertools.product(changes, programs, [False, True]):
        if program and "fetch" not in kept:
            continue
        flags = [*change, *program]
        if extras:
            flags += ["--before", "echo one\n\n  echo two", "--after", "echo 'Ñandú'"]
            flags += ["--verify-timeout", "90s"] if "verify" in kept else []
        if has_settings := extras and "configure" in kept:
            flags += SETTING_FLAGS
        yield Options(tuple(flags), frozenset(kept), has_settings)


def wrappers(os: str) -> list[tuple[str, list[str]]]:
    """Returns each format, and each but the plain script once more with `--persist`."""
    return [(form, []) for form in FORMATS[os]] + [(form, ["--persist"]) for form in FORMATS[os][1:]]


def hostile_values(count: int) -> list[str]:
    pieces = ["'", '"', "\u2019", "\u201c", "$(touch ran)", "`touch ran`", "\\", "</powershell>", "'@", "$A"]
    pieces += ["<persist>", "#", ": ", "STOWLINE_CONFIG", "Ñ", "\U0001f6a2", "\u2028", "%s", " ", ";"]
    generator = random.Random(4)
    return [f"a{''.join(generator.choices(pieces, k=8))}z" for _ in range(count)]
