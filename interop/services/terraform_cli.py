"""Runs Terraform offline, with the AWS provider pointed at one test server."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import Stowline

HERE = Path(__file__).resolve().parent
PREFIX = Path(os.environ["STOWLINE_TEST_TERRAFORM_PREFIX"])


class Terraform:
    """A working copy of the configuration in the folder `name`."""

    def __init__(self, stowline: Stowline, name: str) -> None:
        self.directory = stowline.home / name
        shutil.copytree(HERE / name, self.directory)
        shutil.copy(HERE / "terraform/provider.tf", self.directory)
        (provider,) = PREFIX.glob("plugins/**/terraform-provider-aws_*")
        # Through a mirror, Terraform would hash the provider's 1.3 GB in every run.
        override = f'dev_overrides {{ "hashicorp/aws" = "{provider.parent}" }}'
        settings = stowline.home / "terraformrc"
        settings.write_text(f"provider_installation {{\n  {override}\n}}\n")
        self.log = stowline.home / "provider.log"
        self.environment = stowline.environment | {
            "CHECKPOINT_DISABLE": "1",
            # The provider builds every AWS schema at each start, and collects less garbage this way.
            "GOGC": "800",
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_LOG_PATH": str(self.log),
            "TF_LOG_PROVIDER": "debug",
            "TF_LOG_SDK": "off",
            "TF_VAR_endpoint": stowline.url,
        }

    def run(self, *arguments: str) -> set[str]:
        """Gives the names of the operations that the provider called."""
        self.log.write_text("")
        command = [str(PREFIX / "bin/terraform"), *arguments, "-no-color", "-input=false"]
        done = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return set(re.findall(r"rpc\.method=\w+/(\w+)", self.log.read_text()))

    def apply_and_plan_nothing(self, *variables: str) -> set[str]:
        called = self.run("apply", "-auto-approve", *variables)
        self.run("plan", "-detailed-exitcode", *variables)
        return called
