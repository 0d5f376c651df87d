"""The time from a request until the engine has started one container, and thirty. The image is cached."""

from functools import partial

from bench import subjects
from bench.engine import Engine
from bench.figures import Figure, Goal, Options, Result


def row(options: Options, engine: Engine) -> list[Result]:
    def turn(launch: subjects.Launcher, count: int, tag: str) -> float:
        with launch(tag, count) as send_request:
            last = engine.time_starts(tag, count, send_request)[-1]
        engine.clear(tag)
        return last

    def measure(count: int, rounds: int) -> list[Figure]:
        turns = {name: partial(turn, launch, count) for name, launch in launchers.items()}
        samples = subjects.take_turns(options, rounds, turns)
        return [Figure(name, "last start after", "s", times) for name, times in samples.items()]

    with (
        subjects.stowline_up(options) as stowline,
        subjects.nomad_development(options) as nomad,
        subjects.swarm(engine) as swarm,
    ):
        launchers: dict[str, subjects.Launcher] = {
            "Stowline": partial(subjects.by_stowline, stowline),
            "Bare Docker": partial(subjects.bare, engine),
            "Swarm": swarm,
            "Nomad": partial(subjects.by_nomad, nomad),
        }
        count = options.size(30, 2)
        one, many = measure(1, 15), measure(count, 5)

    def ratio(figures: list[Figure], peer: str) -> float:
        medians = {figure.subject: figure.median for figure in figures}
        return medians["Stowline"] / medians[peer]

    goals = [Goal("One container, times bare Docker", ratio(one, "Bare Docker"), at_most=1.10)]
    for peer in ("Swarm", "Nomad"):
        goals.append(Goal(f"One container, times {peer}", ratio(one, peer), at_most=1, floor=True))
    burst = Goal(f"{count} containers, times bare Docker", ratio(many, "Bare Docker"), at_most=1.05)
    return [Result("Request to container started", one, goals), Result(f"{count} containers", many, [burst])]
