"""Which rows a term selects: the language of docs/selecting.md.

A term has several readings, from the strictest to the loosest, and the first that finds a row
counts. scripts/selection.js does the same in the page, and tests/data/selection.json holds both
to one table of answers.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal

import numpy as np

from tracefold.core.columns import Array
from tracefold.core.findings import path_text
from tracefold.core.repeats import plain_names
from tracefold.core.text import printable

EVERYTHING, FROM_THE_TOP, LAYER = "*", "/ ", "layer:"
MOST_NEAR = 4
# Operators are ranges under emit_nvtx, as are functions under nsys's --pytorch. CUB and Thrust
# mark their own calls.
LIBRARY_CALL = re.compile(
    r"(?:aten|prims|c10d|autograd|torch|cub|thrust)::|[A-Z]\w*Backward\d*$"
    r"|torch\.(?:nn\.functional|Tensor)\."
)

_END = "\x1f"  # of a name. No name holds it once it is printable
_FIELD = re.compile(r"(family|name|text|layer):(?!:)\s*(.+)")
# What is printed around a name: a CSV file's indent and mark, advice's quotes, a fold's count.
_DECORATED = re.compile(r"""(?:\|--)*(?:'(?=[=+@-]))?(?:"(.+)"|(.+?))(?: ×[0-9]+)?""")


@dataclass(frozen=True)
class Selectable:
    """A kernel under its ranges. On the host, the label is a call and the name a line of source."""

    path: tuple[str, ...]
    label: str
    name: str = ""
    family: str = ""

    @cached_property
    def parts(self) -> list[str]:
        return [printable(name).strip(" ") for name in (*self.path, self.label)]

    @cached_property
    def names(self) -> str:
        return _END + _END.join(self.parts) + _END

    @cached_property
    def dotted(self) -> str:
        return _dotted(".".join(self.parts))

    @cached_property
    def layer(self) -> str:
        is_computing = self.family != "communication"
        return _END.join(["", *layer_of(self.parts[:-1]), ""]) if is_computing else ""


@dataclass(frozen=True)
class Reading:
    column: Literal["names", "dotted", "layer", "name", "family"]
    pattern: re.Pattern[str]
    holding: tuple[tuple[re.Pattern[str], tuple[str, ...]], ...] = ()
    """For each `with`, the path up to it, and the names after it."""
    is_loose: bool = False  # it may cut a word

    def search(self, row: Selectable) -> re.Match[str] | None:
        return self.pattern.search(getattr(row, self.column))


@dataclass(frozen=True)
class Term:
    text: str
    reading: Reading | None  # None if it finds no row

    def selects(
        self, rows: Sequence[Selectable], of: Array | None = None, shared_depth: Array | None = None
    ) -> Array:
        """Per row, or per kernel if `of` gives their rows in launch order.

        Only `with` needs `shared_depth`: how many ranges each kernel shares with the one before.
        """
        of = np.arange(len(rows)) if of is None else of
        if not self.reading:
            return np.zeros(len(of), bool)
        chosen = np.array([bool(self.reading.search(row)) for row in rows], bool)[of]
        for outer, names in self.reading.holding:
            if shared_depth is None:
                return np.zeros(len(of), bool)
            found = (outer.search(row.names) for row in rows)
            depths = [each.string.count(_END, 1, each.end()) if each else 0 for each in found]
            inner = ["".join(row.parts[d : d + 1]) for row, d in zip(rows, depths, strict=True)]
            depth = np.array(depths, np.int64)[of]
            instance = np.cumsum((shared_depth < depth) | (np.diff(depth, prepend=-1) != 0))
            for name in names:
                is_it = np.array([bool(re.fullmatch(name, each)) for each in inner], bool)
                chosen &= np.isin(instance, instance[is_it[of]])
        return chosen


def read_terms(text: str, rows: Sequence[Selectable], loosely: bool = True) -> list[Term]:
    """The terms between the text's commas, each as it reads among these rows."""
    pieces, terms = text.split(","), []
    has_commas = len(pieces) > 1 and any("," in row.names for row in rows)
    while pieces:
        runs = list(accumulate(pieces, "{},{}".format))
        named = (run for run in runs[:0:-1] if has_commas and _term(run, rows, False).reading)
        run = next(named, None) or next(filter(_is_closed, runs), runs[-1])
        pieces = pieces[run.count(",") + 1 :]
        if run.strip():
            terms.append(_term(run, rows, loosely))
    return list({term.text: term for term in terms}.values())


def layer_of(path: Sequence[str]) -> tuple[str, ...]:
    """The user's own ranges. emit_nvtx repeats one that is also a `record_function`."""
    return tuple(name for name, _ in groupby(path) if not LIBRARY_CALL.match(name))


def layer_term(path: str) -> Term:
    """A layer of the roofline."""
    return Term(LAYER + path, next(_of_field("layer", printable(path))))


def no_match(text: str, rows: Sequence[Selectable]) -> str:
    """Says that the term selects nothing, and what its user may have meant."""
    plain = plain_names(name for row in rows for name in row.path)
    paths = {tuple(plain[name] for name in row.path) for row in rows}
    names = {*plain.values(), *(row.label for row in rows if row.label)}
    families = {f"family:{row.family}" for row in rows if row.family}
    length = text.count(" / ") + 1
    runs = {path_text(path[at : at + length]) for path in paths for at in range(len(path))}
    known = {name.lower(): name for name in sorted(names | runs | families) if name != text}
    wanted = text.lower()
    near = sorted((name for name in known if wanted in name), key=len)
    near += difflib.get_close_matches(wanted, known, MOST_NEAR)
    start = "Did you mean" if near else "Is it one of"
    outermost = sorted({path[0] for path in paths if path} or names)
    shown = dict.fromkeys([known[name] for name in near] or outermost)
    listed = ", ".join(map(repr, list(shown)[:MOST_NEAR]))
    return f"{text!r} selects nothing." + f" {start} {listed}?" * bool(listed)


def _is_closed(text: str) -> bool:
    """A kernel's full name has many commas within brackets."""
    return sum(map(text.count, "<([{")) <= sum(map(text.count, ">)]}"))


def _term(text: str, rows: Sequence[Selectable], loosely: bool) -> Term:
    text = text.strip()
    readings = (each for each in _readings(printable(text)) if loosely or not each.is_loose)
    return Term(text, next((each for each in readings if any(map(each.search, rows))), None))


def _readings(text: str) -> Iterator[Reading]:
    yield from _of_names(text, re.escape)
    if text == EVERYTHING:
        yield Reading("names", re.compile(""))
    yield from _of_names(text, _pattern)
    if (found := _DECORATED.fullmatch(text)) and (bare := found[1] or found[2]) != text:
        yield from _readings(bare)
    elif field := _FIELD.fullmatch(text):
        yield from _of_field(field[1], field[2])
    else:
        if " with " in text:
            yield from _of_names(text, _pattern, has_with=True)
        yield Reading("dotted", re.compile(rf"(?:^|\.){_pattern(_dotted(text))}(?:\.|$)"))
        yield next(_of_field("name", text))
        for each in (*_of_field("text", text), *_of_field("name", text)):
            yield Reading(each.column, each.pattern, is_loose=True)


def _of_names(text: str, spell: Callable[[str], str], has_with: bool = False) -> Iterator[Reading]:
    """Whole names. Several are a path from the top, or failing that, from anywhere."""
    names = text.removeprefix(FROM_THE_TOP).split(" / ")
    cases = [name.partition(" with ") if has_with else (name, "", "") for name in names]
    patterns = [_repeated(name, spell) + spell(name) for name, _, _ in cases]
    for start in ["^"] if text.startswith(FROM_THE_TOP) else ["^", ""] if names[1:] else [""]:
        holding = tuple(
            (re.compile(start + _joined(patterns[:count])), tuple(map(spell, inner.split(" and "))))
            for count, (_, _, inner) in enumerate(cases, 1)
            if inner
        )
        yield Reading("names", re.compile(start + _joined(patterns)), holding)


def _repeated(name: str, spell: Callable[[str], str]) -> str:
    """The levels that a printed path leaves out, since this name begins with them."""
    outer = (name[:at] for at, letter in enumerate(name) if letter == ".")
    return "".join(f"(?:{spell(each)}{_END})?" for each in outer)


def _of_field(field: str, text: str) -> Iterator[Reading]:
    if field == "family":
        yield Reading("family", re.compile("^" + re.escape(text.lower())))
    elif field == "layer":
        yield Reading("layer", re.compile(f"^{_joined(map(_pattern, text.split(' / ')))}$"))
    else:
        if field == "name":
            yield Reading("name", re.compile(f"^{re.escape(text)}$"))
        pattern = _pattern(text if field == "name" else _dotted(text))
        for flags in (re.NOFLAG, re.IGNORECASE)[: 1 + (text == text.lower())]:
            yield Reading("name" if field == "name" else "dotted", re.compile(pattern, flags))


def _joined(patterns: Iterable[str]) -> str:
    """A name may itself hold ` / `."""
    return _END + f"(?:{_END}| / )".join(patterns) + _END


def _pattern(text: str) -> str:
    """A star stands for a number, and `…` for what was left out of a long name."""
    escaped = re.escape(text).replace("…", ".*")
    return re.sub(r"(?:\\\*)+", lambda stars: f"(?:[0-9]+|{stars[0]})", escaped)


def _dotted(text: str) -> str:
    return text.replace(" / ", ".")
