import pytest

from netcli.data.names import LabelIndex, NameIndex, canonical_label, label_variants, sorted_labels
from netcli.errors import NetcliError


def test_names_match_exactly_first_and_then_loosely():
    index = NameIndex(["Body Mass", "age", "Age", "cafe\u0301", "size \uff08mm\uff09"], "t.csv")
    asked = ["body_mass", "BODY--MASS", "age", "Age", "Café", "size (mm)", "bodymass", "mass"]
    assert [index.find(name) for name in asked] == [0, 0, 1, 2, 3, 4, 0, None]


def test_a_duplicated_column_is_an_error_only_when_asked_for():
    index = NameIndex(["a", "b", "a", "c d", "C_D"], "t.csv")
    assert index.find("b") == 1
    with pytest.raises(NetcliError, match=r't\.csv: the column "a" is duplicated: columns 1 and 3'):
        index.find("a")
    with pytest.raises(NetcliError, match="duplicated"):
        index.find("c-d")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (" 1.0 ", "1"),
        ("-0.0", "0"),
        ("2.000000000000000000e+00", "2"),
        ("01", "01"),
        ("01.0", "01.0"),
        ("1.10", "1.10"),
        ("1e3", "1e3"),
        ("e\u0301", "é"),
    ],
)
def test_canonical_label(text, label):
    assert canonical_label(text) == label


def test_a_label_matches_its_one_near_twin():
    index = LabelIndex(["<=50K", "near bay", "us", "US", "1"])
    asked = ["<=50K.", "Near\u00a0 Bay", "US", "Us", "01", "other", "", "us\0", "1\0"]
    assert [index.find(label) for label in asked] == [0, 1, 3, None, None, None, None, None, 4]


def test_label_variants():
    assert label_variants(["Yes", "no", "yes.", "YES", "maybe"]) == [["Yes", "yes.", "YES"]]


def test_sorted_labels():
    assert sorted_labels(["10", "9", "-1.5", "09"]) == ["-1.5", "09", "9", "10"]
    assert sorted_labels(["10", "9", "nan", "B"]) == ["10", "9", "B", "nan"]
