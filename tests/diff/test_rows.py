"""Aligning two versions' rows. A row is written `path/kernel:family:full name`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracefold.diff import rows
from tracefold.diff.rows import Row, align_rows, status_of


def parse(text):
    def one(word):
        place, family, name = [*word.split(":"), "", ""][:3]
        *path, kernel = place.split("/")
        return Row(tuple(path), kernel, family or kernel, name)

    return [one(word) for word in text.split()]


def aligned(base, new):
    base, new = parse(base), parse(new)
    return [
        (status_of([base[i] for i in a], [new[j] for j in b]), list(a), list(b))
        for a, b in align_rows(base, new)
    ]


@pytest.mark.parametrize(
    ("base", "new", "changed"),
    [
        ("a b c", "a x c", [("renamed", [1], [1])]),
        ("a b c d", "a x d", [("fused", [1, 2], [1])]),
        ("a x d", "a b c d", [("split", [1], [1, 2])]),
        ("a b c d", "a x y z d", [("replaced", [1, 2], [1, 2, 3])]),
        ("a b", "a b c", [("added", [], [2])]),
        ("", "a", [("added", [], [0])]),
        ("a b c d", "a c b d", []),
        ("p/a p/b q/c", "p/a q/x q/c", [("removed", [1], []), ("added", [], [1])]),
        ("p/add q/norm", "q/addNorm", [("removed", [0], []), ("renamed", [1], [0])]),
        ("a:gemm b:attn", "x:gemm y:attn", [("renamed", [0], [0]), ("renamed", [1], [1])]),
        # Of two like rows, the position or the full name tells which one is meant.
        ("a:gemm a:gemm", "x:gemm a:gemm", [("renamed", [0], [0])]),
        ("a:gemm a:gemm", "a:gemm x:gemm", [("renamed", [1], [1])]),
        ("a::up a::down", "a::down", [("removed", [0], [])]),
        ("a::up a::down", "a::up", [("removed", [1], [])]),
    ],
)
def test_what_changed(base, new, changed):
    assert [line for line in aligned(base, new) if line[0] != "same"] == changed


def test_a_long_table_aligns_without_tie_breaks(monkeypatch):
    monkeypatch.setattr(rows, "MOST_ROWS_WITH_TIE_BREAKS", 2)
    assert [line[0] for line in aligned("a b c d", "a x d")] == ["same", "fused", "same"]


ROW = st.builds(
    Row, st.sampled_from([(), ("p",), ("p", "q")]), *map(st.sampled_from, ("abcd", "fg", "mn"))
)


@given(st.lists(ROW, max_size=12), st.lists(ROW, max_size=12))
def test_every_row_is_in_one_line_under_its_own_path(base, new):
    lines = align_rows(base, new)
    assert sorted(i for line in lines for i in line.base) == list(range(len(base)))
    assert sorted(j for line in lines for j in line.new) == list(range(len(new)))
    starts = [line.new[0] for line in lines if line.new]
    assert starts == sorted(starts)
    for a, b in lines:
        assert len({*(base[i].path for i in a), *(new[j].path for j in b)}) == 1
