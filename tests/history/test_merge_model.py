"""Random work on three branches, merged both by zagged and by a model made of dicts."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

import zagged
from tests.history.helpers import plain

PARTS = {"scan": "tile", "clip": "item"}


class State(NamedTuple):
    order: list  # of row ids
    cells: dict  # (id, tensor) -> a value; or a stamp, with the values at (id, tensor, part)


class Model:
    def __init__(self, first):
        self.states, self.ancestors = {first: State([], {})}, {first: {first}}

    def record(self, commit_id, parents, state):
        self.states[commit_id] = state
        self.ancestors[commit_id] = {commit_id}.union(*(self.ancestors[p] for p in parents))

    def bases(self, a, b):
        common = self.ancestors[a] & self.ancestors[b]
        return [c for c in common if not any(c != d and c in self.ancestors[d] for d in common)]

    def merged(self, bases, ours, theirs, winner):
        """The result, and whether there was a conflict."""
        bases, sides = [self.states[b] for b in bases], [self.states[ours], self.states[theirs]]
        keys = set().union(*(state.cells for state in bases + sides))
        changed = [
            {k for k in keys if any(b.cells.get(k) != side.cells.get(k) for b in bases)}
            for side in sides
        ]
        source = {key: int(key in changed[1]) for key in keys}
        conflicts = set()
        for key in keys:
            unit = [k for k in keys if k[: len(key)] == key]
            met = any(key in changed[s] and changed[1 - s].intersection(unit) for s in (0, 1))
            if met and any(sides[0].cells.get(k) != sides[1].cells.get(k) for k in unit):
                conflicts.add(key)
        for key in keys:
            if key in conflicts or key[:2] in conflicts:
                source[key] = winner
        alive, back = set(sides[0].order) & set(sides[1].order), set()
        for s in (0, 1):
            for row in set(sides[s].order) - set(sides[1 - s].order):
                in_bases = [row in base.order for base in bases]
                wrote = any(k[0] == row and k in sides[s].cells for k in changed[s])
                if any(in_bases) and (wrote or not all(in_bases)):
                    conflicts.add((row,))
                    if winner == s:
                        alive.add(row), back.add(row)
                        source.update({k: s for k in keys if k[0] == row})
                elif not any(in_bases):
                    alive.add(row)
        order = [row for row in sides[0].order if row in alive]
        at = 0
        for row in sides[1].order:
            if row in order:
                at = order.index(row) + 1
            elif row in back:
                order.insert(at, row)
                at += 1
        order += [row for row in sides[1].order if row in alive and row not in order]
        cells = {k: sides[s].cells[k] for k, s in source.items() if k in sides[s].cells}
        cells = {k: value for k, value in cells.items() if k[0] in alive}
        return State(order, cells), bool(conflicts)


def work(rng, ds, state, fresh):
    order, cells = list(state.order), dict(state.cells)

    def replace(position, name):
        row = order[position]
        for key in [key for key in cells if key[:2] == (row, name)]:
            del cells[key]
        value = None
        if rng.random() < 0.9:
            cells[row, name] = value = int(rng.integers(3)) if name == "n" else next(fresh)
            if name in PARTS:
                value = [[next(fresh)] for _ in range(2)]
                cells.update({(row, name, i): part for i, (part,) in enumerate(value)})
        ds[name][position] = value

    for _ in range(rng.integers(1, 4)):
        choice = rng.integers(6) if len(order) > 3 else 0
        position, name = (
            int(rng.integers(min(len(order), 4) or 1)),
            rng.choice(["n", *PARTS]).item(),
        )
        if choice == 0:
            ds.resize(len(order) + 2)
            order += ds.ids[-2:].tolist()
            for tensor in ("n", *PARTS):
                replace(-1, tensor)
        elif choice == 1:
            ds.delete([position])
            row = order.pop(position)
            cells = {key: value for key, value in cells.items() if key[0] != row}
        elif choice == 2 or (order[position], name, 0) not in cells:
            replace(position, name)
        else:
            part = int(rng.integers(2))
            ds[name][position, part, 0] = cells[order[position], name, part] = next(fresh)
    return State(order, cells)


def check(repo, ref, state):
    ds = repo.snapshot(ref).dataset()
    assert ds.ids.tolist() == state.order
    numbers = [state.cells.get((row, "n")) for row in state.order]
    assert plain(ds["n"][:]) == numbers
    assert plain(ds["twice"][:]) == [None if n is None else 2 * n for n in numbers]
    for name in PARTS:
        assert plain(ds[name][:]) == [
            [[state.cells[row, name, i]] for i in (0, 1)] if (row, name) in state.cells else None
            for row in state.order
        ]


@pytest.mark.parametrize("seed", range(2))
def test_merges_match_a_model(seed, small_pages):
    rng, fresh, repo = np.random.default_rng(seed), itertools.count(10), zagged.create("memory://")
    zagged.register_derive("twice", lambda x: 2 * x)
    with repo.transaction() as tx:
        ds = tx.create_dataset()
        ds.create_tensor("n", dtype="i8", dims={})
        ds.create_tensor("scan", dtype="i8", dims={"y": 2, "x": 1}, tile=(1, 1))
        ds.create_tensor("clip", dtype="i8", dims={"w": 1}, sequence="frame")
        ds.derive("twice", "n", "twice")
    model, branches, seen = Model(tx.commit_id), ["main", "one", "two"], set()
    for name in branches[1:]:
        repo.create_branch(name)
    for _ in range(70):
        into, other = rng.choice(branches, 2, replace=False).tolist()
        head = repo.branches[into]
        if rng.random() < 0.55:
            with repo.transaction("Work", into) as tx:
                state = work(rng, tx.dataset(), model.states[head], fresh)
            model.record(tx.commit_id, [head], state)
        else:
            # Merging an earlier commit of the other branch crosses the merges over.
            recent = [c for c in repo.log(other, limit=3) if c.id in model.states]
            source = recent[rng.integers(len(recent))].id
            bases, winner = model.bases(head, source), int(rng.integers(2))
            state, conflicted = model.merged(bases, head, source, winner)
            if bases == [source]:
                assert repo.merge(source, into) == head
                continue
            if conflicted:
                with pytest.raises(zagged.ConflictError):
                    repo.merge(source, into)
            policy = ["ours", "theirs"][winner] if conflicted else "raise"
            model.record(repo.merge(source, into, policy), [head, source], state)
            seen.add(policy)
        check(repo, into, state)
    assert seen > {"raise"}
    for commit_id in list(model.states)[::7]:
        check(repo, commit_id, model.states[commit_id])
    assert repo.verify().ok
