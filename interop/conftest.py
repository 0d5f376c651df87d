import os
import subprocess
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import BUSYBOX, Stowline, clean_environment, docker


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    clean = clean_environment(tmp_path)
    for name in set(os.environ) - set(clean):
        monkeypatch.delenv(name)
    for name, value in clean.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[..., Stowline]]:
    """`start("server", FLAG...)` or `start("up", FLAG...)`."""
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
    """An image made from Debian's static busybox, so that no registry is needed."""
    if not docker("images", "--quiet", BUSYBOX):
        path = tmp_path_factory.mktemp("image") / "busybox.tar"
        applets = subprocess.run(
            ["/bin/busybox", "--list"], check=True, capture_output=True, text=True
        ).stdout
        with tarfile.open(path, "w") as archive:
            archive.add(Path("/bin/busybox").resolve(), "bin/busybox")
            for name in sorted(set(applets.split()) - {"busybox"}):
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                archive.addfile(link)
            scratch = tarfile.TarInfo("tmp")
            scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
            archive.addfile(scratch)
        docker("import", str(path), BUSYBOX)
    return BUSYBOX
