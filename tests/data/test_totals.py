"""Subtotals and notes, which spreadsheets mix with a table's examples."""

import numpy as np
import pytest

from netcli.errors import NetcliError
from tests.data.reading import notices, texts, workbook

HEADER = ["branch", "qty", "price", "revenue"]


def sales(sizes=(4, 1, 6, 3)):
    random = np.random.default_rng(0)
    return [
        [[f"B{at}x", int(random.integers(1, 20)), 2.5, int(random.integers(99))] for _ in range(n)]
        for at, n in enumerate(sizes)
    ]


def total(caption, rows):
    return [caption, sum(row[1] for row in rows), None, sum(row[3] for row in rows)]


def as_csv(rows):
    return "".join(",".join("" if c is None else str(c) for c in row) + "\n" for row in rows)


def flat(groups):
    return [row for group in groups for row in group]


@pytest.mark.parametrize("save", [as_csv, workbook])
@pytest.mark.parametrize("caption", ["{} Total", "Total for {}", "Subtotal", "{} Ergebnis"])
@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("ending", ["none", "grand", "note"])
def test_subtotals_are_refused_or_skipped(table, save, caption, is_above, ending):
    groups, rows = sales(), [HEADER]
    for group in groups:
        own = total(caption.format(group[0][0]), group)
        rows += [own, *group] if is_above else [*group, own]
    rows += [total("Grand Total", flat(groups))] * (ending != "none")
    rows += [[None] * 4, ["Source: head office", None, None, None]] * (ending == "note")
    with pytest.raises(NetcliError, match=f":{2 if is_above else 6}: this row holds totals"):
        texts(table(save(rows)))
    with notices() as heard:
        assert texts(table(save(rows), totals=True)) == texts(table(save([HEADER, *flat(groups)])))
    assert "rows of totals or notes" in heard[0]
    assert len(texts(table(save(rows), totals=False))) == len(rows) - 1 - (ending == "note")


@pytest.mark.parametrize("sizes", [(9,) * 40, (700, 3, 500)])
def test_subtotals_across_batches(either, small_batches, sizes):
    groups = sales(sizes)
    text = as_csv([HEADER, *flat([*group, total("Total", group)] for group in groups)])
    with pytest.raises(NetcliError, match=f":{sizes[0] + 2}: this row holds totals"):
        texts(either(text))
    assert texts(either(text, totals=True)) == texts(either(as_csv([HEADER, *flat(groups)])))


@pytest.mark.parametrize("caption", ["{} 集計", "Toplam {}", "All", "{}", ""])
@pytest.mark.parametrize("is_above", [False, True])
def test_subtotals_in_any_language_or_none(table, caption, is_above):
    groups, rows = sales(), [HEADER]
    for group in groups:
        own = total(caption.format(group[0][0]), group)
        rows += [own, *group] if is_above else [*group, own]
    rows += [total("総計", flat(groups))] * (not is_above)
    with pytest.raises(NetcliError, match=f":{2 if is_above else 6}: this row holds totals"):
        texts(table(as_csv(rows)))
    assert texts(table(as_csv(rows), totals=True)) == texts(table(as_csv([HEADER, *flat(groups)])))


@pytest.mark.reference
def test_a_marker_holds_for_later_batches_and_spares_missing_values(table):
    groups = sales((50,) * 2500)
    groups[-1][3][2] = None
    rows = flat([*group, total("Итог", group)] for group in groups)
    text = as_csv([HEADER, *rows, total("総計", flat(groups))])
    assert len(texts(table(text, totals=True, rereadable=True))) == 50 * 2500


def test_a_cycle_of_doses_has_no_subtotals(table):
    rows = [["low", 5], ["middle", 10], ["high", 15]] * 20
    assert len(texts(table(as_csv([["level", "dose"], *rows])))) == 60


def test_nested_subtotals_beside_a_product_with_the_word(table):
    branch = "N,a,Colgate Total,2\nN,a,Soap,3\nN,a,Tea,9\nN,a Total,,14\n"
    text = "region,branch,product,qty\n" + (branch * 2 + "N Total,,,28\n") * 2
    assert [row[3] for row in texts(table(text, totals=True))] == ["2", "3", "9"] * 4


@pytest.mark.parametrize("share", [0.01, 0.2, 0.6])
@pytest.mark.parametrize("seed", range(5))
def test_a_product_with_the_word_is_an_example(table, share, seed):
    random = np.random.default_rng(seed)
    names = np.where(random.random(300) < share, "Colgate Total", "Colgate")
    rows = [[name, *random.integers(0, 4, 3)] for name in names]
    assert len(texts(table(as_csv([HEADER, *rows])))) == 300


CLASSES = [["kind", "x", "y"], *([["cat", "dog"][at % 2], at, 7] for at in range(12))]


@pytest.mark.parametrize("save", [as_csv, workbook])
@pytest.mark.parametrize(
    "notes",
    [
        [["Source: our survey", None, None]],
        [[None] * 3, ["Confidential", None, None], ["* provisional", None, None]],
        [[None, None, "Figures in kg"]],
    ],
)
def test_a_note_under_a_table_is_refused_or_skipped(table, save, notes):
    line = 14 + (not any(notes[0]))
    with pytest.raises(NetcliError, match=f":{line}: this row looks like a note.*--totals"):
        texts(table(save(CLASSES + notes)))
    assert texts(table(save(CLASSES + notes), totals=True)) == texts(table(save(CLASSES)))


@pytest.mark.parametrize(
    "text",
    [
        as_csv([*CLASSES, ["cat", None, None]]),
        "town,item,a,b\n" + "Ayr,pen,1,2\n" * 6 + "York,pen,,\n",
        "text,label\nloved it,good\nhated it,bad\nso so,bad\nfine by me,good\nnot seen yet,\n",
        "day,a,b\n2024-01-01,1,2\n2024-01-02,5,2\n2024-01-03,3,1\n2024-01-04,,\n",
        "id,a,b\nk1,1,2\nk2,5,2\nk3,3,1\nk4,,\n",
    ],
)
def test_a_last_example_with_missing_values_is_no_note(table, text):
    assert len(texts(table(text, header=True))) == text.count("\n") - 1
