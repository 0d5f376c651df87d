"""The options and the results of a benchmark."""

import statistics
from dataclasses import dataclass
from pathlib import Path


def memory_mib(pid: int, line: str) -> float:
    """Reads one line of a process's status, such as VmRSS."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{line}:")[1].split()[0]) / 1024


@dataclass(frozen=True)
class Options:
    """How to run a benchmark. `tiny` asks for the smallest sizes that still run every step."""

    home: Path
    tiny: bool
    rounds: int | None = None

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.tiny else full

    def repeats(self, full: int) -> int:
        return self.rounds or self.size(full, 1)


@dataclass(frozen=True)
class Figure:
    """One measure of one subject, with a sample for each round."""

    subject: str
    measure: str
    unit: str
    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Goal:
    """A value that is compared with a limit. A floor must hold; a target may be missed."""

    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    floor: bool = False

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )


@dataclass(frozen=True)
class Result:
    work: str
    figures: list[Figure]
    goals: list[Goal]
