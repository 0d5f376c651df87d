import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import BUSYBOX, Stowline, clean_environment, docker, import_busybox


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    clean = clean_environment(tmp_path)
    for name in set(os.environ) - set(clean):
        monkeypatch.delenv(name)
    for name, value in clean.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[..., Stowline]]:
    """Yields a function to call as `start("server", FLAG...)` or `start("up", FLAG...)`."""
    started: list[Stowline] = []

    def start_one(*arguments: str) -> Stowline:
        home = tmp_path / f"stowline{len(started)}"
        home.mkdir()
        started.append(Stowline(home))
        started[-1].start(*arguments)
        return started[-1]

    yield start_one
    for stowline in started:
        stowline.close()


@pytest.fixture(scope="session")
def busybox(tmp_path_factory: pytest.TempPathFactory) -> str:
    if not docker("images", "--quiet", BUSYBOX):
        import_busybox(tmp_path_factory.mktemp("image"))
    return BUSYBOX
