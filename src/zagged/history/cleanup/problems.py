"""What `verify` reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zagged.support.text import byte_size, counted, printable

SHOWN = 20


class Problem(str):
    """A sentence, with its facts as attributes. Of many rows or chunks it lists the first."""

    cause: str
    commit: str | None
    path: str | None  # of the node
    rows: tuple[int, ...]  # positions in that commit
    ids: tuple[int, ...]
    chunks: tuple[tuple[int, ...], ...]
    total: int  # how many rows or chunks there are in all

    @classmethod
    def of(
        cls,
        cause: str,
        commit: str | None = None,
        path: str | None = None,
        *,
        rows: Sequence[int] = (),
        ids: Sequence[int] = (),
        chunks: Sequence[tuple[int, ...]] = (),
        total: int = 0,
    ) -> Problem:
        noun, items = ("row", rows) if rows else ("id", ids) if ids else ("chunk", chunks)
        where = [] if path is None else [path or "/"]
        if items:
            more = f" and {total - 8:,} more" if total > 8 else ""
            where.append(f"{noun}{'s' * (total > 1)} {', '.join(map(str, items[:8]))}{more}")
        where += [f"commit {commit}"] if commit else []
        problem = cls(printable(f"{', '.join(where)}: {cause}" if where else cause))
        vars(problem).update(cause=cause, commit=commit, path=path, total=total)
        vars(problem).update(rows=tuple(rows), ids=tuple(ids), chunks=tuple(chunks))
        return problem


@dataclass(frozen=True, repr=False)
class Report:
    problems: list[Problem]
    commits: int = 0  # whose contents were checked
    objects: int = 0  # the packs that those refer to
    bytes: int = 0  # read from them
    notes: tuple[str, ...] = ()  # what was left unchecked or is unfinished, but is no damage

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def as_dict(self) -> dict[str, Any]:
        problems = [{"message": str(problem), **vars(problem)} for problem in self.problems]
        return {"ok": self.ok, **vars(self), "problems": problems}

    def lines(self, most: int | None = None) -> list[str]:
        outcome = counted(len(self.problems), "problem") if self.problems else "No problems"
        checked = f"{counted(self.commits, 'commit')} and {counted(self.objects, 'pack')}"
        shown = [f"  {problem}" for problem in self.problems[:most]]
        if len(shown) < len(self.problems):
            shown.append(f"  and {len(self.problems) - len(shown):,} more")
        return [f"{outcome} in {checked} ({byte_size(self.bytes)} read).", *shown, *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self.lines(SHOWN))
