import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from bootstrap.hosts import Network
from bootstrap.mirror import Mirror
from harness import docker

HOST_ROOT = Path(os.environ["STOWLINE_TEST_HOST_ROOT"])


@pytest.fixture(scope="session")
def mirror(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mirror]:
    started = Mirror(tmp_path_factory.mktemp("mirror"))
    yield started
    started.close()


@pytest.fixture(scope="session")
def host_image() -> str:
    image = f"stowline-test-host:{int(HOST_ROOT.stat().st_mtime)}"
    if not docker("images", "--quiet", image):
        docker("import", str(HOST_ROOT), image)
    return image


@pytest.fixture(scope="session")
def network() -> Iterator[Network]:
    made = Network()
    yield made
    made.close()
