"""The life of a transaction: open, then committed or aborted."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

from zagged.engine.edits import check_updates
from zagged.errors import CommitUnknownError
from zagged.history.commit import Draft


class Session:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.workspace = draft.workspace
        self.commit_id: str | None = None
        self._unknown = False
        self._pid = os.getpid()

    def commit(self, branch: str | None, metadata: Mapping[str, Any] | None, check: bool) -> str:
        workspace = self.workspace
        with workspace.lock:
            if not self._unknown:
                workspace.check_open()
                workspace.settle()
                check_updates(workspace)
            try:
                self.commit_id = self.draft.commit(branch, metadata)
            except CommitUnknownError:
                self._unknown, workspace.closed = True, "may have been committed"
                raise
            except Exception:
                self._unknown, workspace.closed = False, None
                raise
            self._unknown, workspace.closed = False, "was committed"
            return self.commit_id

    def abort(self) -> None:
        workspace = self.workspace
        with workspace.lock:
            if not workspace.closed:
                workspace.closed = "was aborted"
                workspace.buffers.clear()
                workspace.writer.discard()

    def __del__(self) -> None:
        if not self.workspace.closed and self.workspace.revision and os.getpid() == self._pid:
            self.abort()
            warnings.warn(
                f"The transaction {self.draft.message!r} was dropped with changes that were "
                "neither committed nor aborted. They are not stored.",
                RuntimeWarning,
                stacklevel=1,
            )
