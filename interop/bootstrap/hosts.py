"""Bare Linux machines: containers that boot systemd, on a network that leads only to this machine."""

import json
import subprocess
import uuid
from pathlib import Path

from harness import docker, wait_for

MASKED = "systemd-sysctl systemd-modules-load systemd-binfmt getty.target console-getty ssh networking"
# With one datasource that is a folder, cloud-init looks for no metadata service.
CLOUD_INIT = {
    "datasource_list": ["NoCloud"],
    "network": {"config": "disabled"},
    "cloud_init_modules": ["write-files"],
    "cloud_config_modules": ["runcmd"],
    "cloud_final_modules": ["scripts-per-boot", "scripts-user"],
}
# As on the ECS images: whatever waits for Docker from inside user data waits for ever.
LATE_DOCKER = "[Unit]\nAfter=cloud-final.service\n[Service]\nExecStart=/bin/sleep infinity\n"


class Network:
    def __init__(self) -> None:
        self.name = f"stowline-bootstrap-{uuid.uuid4().hex[:12]}"
        docker("network", "create", "--internal", self.name)
        self.gateway: str = json.loads(docker("network", "inspect", self.name))[0]["IPAM"]["Config"][0][
            "Gateway"
        ]

    def close(self) -> None:
        docker("network", "rm", self.name)


class Host:
    def __init__(self, image: str, network: str) -> None:
        isolation = ["--network", network, "--dns", "127.0.0.1", "--cgroupns", "private"]
        rights = ["--cap-add", "SYS_ADMIN", "--cap-add", "NET_ADMIN", "--security-opt", "apparmor=unconfined"]
        systemd = ["--tty", "--tmpfs", "/run", "--tmpfs", "/run/lock", "--env", "container=docker"]
        masks = [f"systemd.mask={unit if '.' in unit else unit + '.service'}" for unit in MASKED.split()]
        # Docker mounts the unified hierarchy read-only, and systemd must write to it.
        init = ["sh", "-c", 'mount -o remount,rw /sys/fs/cgroup; exec /sbin/init "$@"', "init", *masks]
        options = [*isolation, *rights, *systemd, "--stop-signal", "SIGRTMIN+3"]
        self.id = docker("create", *options, image, *init).strip()

    def boot(self, folder: Path, user_data: str | None = None) -> None:
        """Boots the host. cloud-init runs only if there is user data."""
        files = {
            "etc/cloud/cloud.cfg.d/99-test.cfg": json.dumps(CLOUD_INIT),
            "etc/systemd/system/docker.service": LATE_DOCKER,
        }
        if user_data is None:
            files["etc/cloud/cloud-init.disabled"] = ""
        else:
            files["var/lib/cloud/seed/nocloud/user-data"] = user_data
            files["var/lib/cloud/seed/nocloud/meta-data"] = "instance-id: test\n"
        for name, text in files.items():
            path = folder / self.id / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        docker("cp", f"{folder / self.id}/.", f"{self.id}:/")
        docker("start", self.id)
        self.wait_until_booted()

    def reboot(self) -> None:
        docker("restart", self.id)
        self.wait_until_booted()

    def wait_until_booted(self) -> None:
        wait_for(
            "systemd",
            lambda: self.run("systemctl is-system-running").stdout.strip() in ("running", "degraded"),
        )

    def run(self, script: str) -> "subprocess.CompletedProcess[str]":
        command = ["docker", "exec", "--interactive", self.id, "bash"]
        return subprocess.run(command, input=script, capture_output=True, text=True, timeout=180)

    def output(self, script: str) -> str:
        done = self.run(script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def close(self) -> None:
        docker("rm", "--force", self.id)
