"""From the names that users give to commits."""

from __future__ import annotations

import re

from zagged.engine.context import Context
from zagged.errors import NotFoundError
from zagged.format.records import Root
from zagged.support.text import some


def head_of(root: Root, branch: str) -> str:
    if branch not in root.branches:
        raise NotFoundError(
            f"There is no branch {branch!r}. The branches are {some(sorted(root.branches))}."
        )
    return root.branches[branch]


def resolve(context: Context, root: Root, ref: str) -> str:
    """The commit of a branch, a tag, an id or its prefix, each with an optional `~n`."""
    name, _, back = ref.partition("~")
    commit_id = root.branches.get(name) or root.tags.get(name)
    if commit_id is None and re.fullmatch("[0-9a-f]{4,24}", name):
        ids = [info.name.removeprefix("commits/") for info in context.storage.list("commits/")]
        commit_id = next((found for found in ids if found.startswith(name)), None)
    if commit_id is None:
        raise NotFoundError(f"There is no branch, tag or commit {name!r}.")
    for _ in range(int(back or 0)):
        commit_id = context.commit(commit_id).parents[0]
    return commit_id
