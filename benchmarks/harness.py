"""What all benchmarks share.

A benchmark is a module with `run(work: Path) -> Iterable[Result]`, where `work` is an empty
folder. It checks every answer, zagged's and the peers', before it reports a figure.
"""

from __future__ import annotations

import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Target:
    """zagged's figure is at most `factor` times the peer's, or at most `factor` without a peer."""

    peer: str | None
    factor: float


def faster(peer: str, times: float = 1) -> Target:
    return Target(peer, 1 / times)


def within(peer: str, times: float) -> Target:
    return Target(peer, times)


def at_most(figure: float) -> Target:
    return Target(None, figure)


@dataclass(frozen=True)
class Result:
    """A figure for which lower is better. `figures` has "zagged" and each peer."""

    name: str
    unit: str  # "s" for all times, "B" for all sizes; otherwise a noun, or "" for a ratio
    figures: dict[str, float]
    targets: list[Target] = field(default_factory=list)

    def ratio(self, target: Target) -> float:
        return self.figures["zagged"] / (1 if target.peer is None else self.figures[target.peer])

    def meets(self, target: Target) -> bool:
        return self.ratio(target) <= target.factor


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer


def race(
    runners: Mapping[str, Callable[[], Any]],
    check: Callable[[Any], None],
    rounds: int = 5,
    warm_up: bool = True,
) -> dict[str, float]:
    """Each runner's median seconds. They take turns, and `check` sees every answer untimed."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + warm_up):
        for name, runner in runners.items():
            seconds, answer = timed(runner)
            check(answer)
            times[name].append(seconds)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a module-level function in a new interpreter. Arguments and answer are JSON."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as f; "
        "print(json.dumps(f(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", code, json.dumps(arguments, default=str)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[1]
    )
    return json.loads(done.stdout.splitlines()[-1])


def peak_memory() -> int:
    """The most bytes that this process has had resident (Linux)."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024
