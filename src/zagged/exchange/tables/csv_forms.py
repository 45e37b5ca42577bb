"""What the cells of a CSV column look like, counted over a whole file."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from zagged.exchange.options import Options

# In a column of text these are text. Only the option `missing` says otherwise.
MISSING = ("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "None")
SPACES = " \u00a0\u202f"

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"([ T,]+\d\d?:\d\d.*)?"
_LATE = r"(1[3-9]|2\d|3[01])"
_EXPONENT = r"([eE][-+]?\d+)?"
_AMOUNT = r"\d[\d.,]*"

# A cell has the first form that fits it.
FORMS = {
    "whole": r"-?(0|[1-9]\d{0,14})",
    "point or thousands": r"-?[1-9]\d{0,2}\.\d{3}",
    "point": rf"-?(\d+\.\d*|\.\d+){_EXPONENT}",
    "iso": rf"\d{{4}}-\d\d-\d\d{_TIME}",
    "comma or thousands": r"-?[1-9]\d{0,2},\d{3}",
    "comma": rf"-?\d+,\d+{_EXPONENT}",
    "long": r"-?[1-9]\d{15,17}",  # more digits than a float holds
    "code": r"-?\d+",  # leading zeros, or more digits than an integer holds
    "float": r"(?i:-?(\d+e[-+]?\d+|inf|infinity|nan))",
    "bool": r"(?i:true|false)",
    "thousands": rf"-?[1-9]\d{{0,2}}(((,\d{{3}})+(\.\d+)?)|(([.'’{SPACES}]\d{{3}})+([.,]\d+)?))",  # noqa: RUF001
    "odd number": rf"\({_AMOUNT}\)|{_AMOUNT}-|-?[０-９][０-９．，.,]*",  # noqa: RUF001
    "day first": rf"{_LATE}[-/]\d\d?[-/]\d{{4}}{_TIME}",
    "month first": rf"\d\d?[-/]{_LATE}[-/]\d{{4}}{_TIME}",
    "date": rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?\.?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}){_TIME}",
    "unit": rf"-?[$€£¥] ?-?{_AMOUNT}|-?{_AMOUNT}[{SPACES}]?[\pL%°$€£¥][\pL/²³]{{0,4}}",
}
NUMBERS = ("whole", "long", "code", "float", "thousands", "odd number")
POINTS, COMMAS = ("point", "point or thousands"), ("comma", "comma or thousands")
DATES = ("iso", "day first", "month first", "date")
# Counted on top of the forms of dates.
_DETAILS = {
    "zone": r":\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$",
    "us": r":\d\d\.\d",
    "ns": r":\d\d\.\d{7}",
}


def without_missing(cells: pa.Array, options: Options, usual: bool) -> pa.Array:
    """Null where a cell is empty or says that it is, with the `usual` words or the caller's."""
    words = ["", *options.missing, *MISSING * usual]
    gaps = pc.is_in(cells, pa.array(words, cells.type))
    for word in options.missing if usual else ():  # -999 is also -999.0
        mark = "[" + ".,".replace(options.thousands or " ", "") + "]"
        if number := re.fullmatch(rf"(-?\d+)(?:{mark}(\d*?)0*)?", word):
            rest = f"{mark}{number[2]}0*" if number[2] else f"({mark}0*)?"
            gaps = pc.or_(gaps, pc.match_substring_regex(cells, f"^{number[1]}{rest}$"))
    return pc.if_else(gaps, None, cells)


def ungrouped(cells: pa.Array, options: Options) -> pa.Array:
    """Numbers without a plus, a typographic minus, or separators of thousands in their places."""
    if pc.any(pc.match_substring_regex(cells, "^[+\u2212]")).as_py():
        cells = pc.replace_substring_regex(cells, r"^\+([\d.,]|(?i:inf))", r"\1")
        cells = pc.replace_substring_regex(cells, "^\u2212", "-")
    if not options.thousands:
        return cells
    mark = f"[{SPACES}]" if options.thousands in SPACES else re.escape(options.thousands)
    grouped = pc.match_substring_regex(cells, rf"^-?[1-9]\d{{0,2}}({mark}\d{{3}})+([.,]\d*)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)


@dataclass
class Tally:
    """How many cells have each form, and the first line and value that did."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, tuple[int, str]] = field(default_factory=dict)

    def of(self, *forms: str) -> int:
        return sum(self.counts[form] for form in forms)

    def first(self, *forms: str) -> tuple[int, str]:
        return min(self.firsts[form] for form in forms if form in self.firsts)

    def add(self, cells: pa.Array, lines: pa.Array, options: Options) -> None:
        self.counts["written"] += pc.count(without_missing(cells, options, usual=False)).as_py()
        values = without_missing(cells, options, usual=True)
        rest = pa.record_batch({"cell": cells, "line": lines}).filter(values.is_valid())
        self._count("filled", rest)
        rest = rest.append_column("plain", ungrouped(rest["cell"], options))
        rest = rest.filter(
            pc.match_substring_regex(rest["plain"], r"\pN|^(?i:-?inf|nan$|true|false)")
        )
        for form, pattern in FORMS.items():
            if not rest.num_rows:
                break
            fits = pc.match_substring_regex(rest["plain"], f"^({pattern})$")
            found, rest = rest.filter(fits), rest.filter(pc.invert(fits))
            self._count(form, found)
            for detail, mark in _DETAILS.items() if form in DATES and found.num_rows else ():
                self._count(detail, found.filter(pc.match_substring_regex(found["cell"], mark)))

    def _count(self, form: str, found: pa.RecordBatch) -> None:
        if found.num_rows:
            self.counts[form] += found.num_rows
            self.firsts.setdefault(form, (found["line"][0].as_py(), found["cell"][0].as_py()))
