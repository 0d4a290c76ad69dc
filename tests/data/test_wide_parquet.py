from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from netcli.data.formats import parquet as reader
from netcli.data.opening import open_source


def test_rows_put_together_from_strips_of_columns_are_the_same_rows(tmp_path, monkeypatch):
    numbers, labels = np.random.default_rng(0).random((9000, 150)), ["a", "b", None] * 3000
    columns = {f"c{index}": column for index, column in enumerate(numbers.T)}
    table = pa.table(columns | {"label": pa.array(labels).dictionary_encode()})
    parquet.write_table(table, path := Path(tmp_path / "wide.parquet"), row_group_size=5000)
    monkeypatch.setattr(reader, "_SMALL_GROUP", 0)
    assert reader._is_wide(parquet.ParquetFile(path), table.column_names)
    batches = list(open_source(path).batches(range(151)))
    assert len(batches) > 2
    assert np.array_equal(np.concatenate([batch.numbers(range(150)) for batch in batches]), numbers)
    assert [text for batch in batches for text in batch.texts(150)] == ["a", "b", ""] * 3000
