from collections.abc import Callable, Iterator

import pytest

from harness import Stowline
from windows.fleet import Fleet
from windows.wine import Wine


@pytest.fixture(scope="session")
def wine(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Wine]:
    machine = Wine(tmp_path_factory.mktemp("wine"))
    yield machine
    machine.close()


@pytest.fixture
def fleet(start: Callable[..., Stowline], wine: Wine) -> Iterator[Fleet]:
    yield Fleet(start("server", "--tls"), wine)
    wine.end_spawned()
