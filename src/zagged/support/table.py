"""A titled table, as text or HTML, in which users' text stays text."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from zagged.support.text import printable


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    footer: str = ""

    def text(self) -> str:
        cells = [[printable(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells if self.rows
        ]
        footer = f"  {printable(self.footer)}" if self.footer else ""
        return "\n".join(filter(None, [printable(self.title), *lines, footer]))

    def html(self) -> str:
        def line(tag: str, row: Sequence[object]) -> str:
            cells = (f'<{tag} style="text-align:left">{escape(str(c))}</{tag}>' for c in row)
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        table = f"<table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>"
        footer = f"<p>{escape(self.footer)}</p>" if self.footer else ""
        title = escape(self.title.removeprefix("<").removesuffix(">"))
        return f"<div><b>{title}</b>{table if self.rows else ''}{footer}</div>"
