"""The profile of a column, against pandas."""

import numpy as np
import pandas as pd

from netcli.features.profile import ColumnProfile


def test_numbers_are_profiled_without_their_missing_values():
    cells = np.random.default_rng(0).choice([1, 2.5, 7, 1e15, 1e15 + 1, np.nan], 200)
    profile, series = ColumnProfile(cells), pd.Series(cells)
    counts = series.value_counts().sort_index()
    assert (list(profile.distinct), list(profile.counts)) == (list(counts.index), list(counts))
    assert profile.missing_share == series.isna().mean()
    assert profile.cardinality == series.nunique(dropna=False)
    assert list(profile.label_counts()) == ["1", "2.5", "7", str(10**15), str(10**15 + 1)]


def test_an_empty_string_is_missing_and_has_the_last_code():
    profile = ColumnProfile(np.array(["b", "", "a", "b"], object))
    assert profile.codes.tolist() == [1, 2, 0, 1]
    assert profile.label_counts(np.array([1.0, 2, 4, 8])) == {"a": 4, "b": 9}
