"""Parquet, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

from i2_hf.data.readers.streams import check_unpacked_size, open_seekable
from i2_hf.data.readers.table import HeaderTest, Record


def read_parquet(path: Path, is_column: HeaderTest) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_seekable(path) as file:
        try:
            table = pq.ParquetFile(file)
            for group in range(table.num_row_groups):
                check_unpacked_size(path, table.metadata.row_group(group).total_byte_size)
            rows = (row for batch in table.iter_batches(256) for row in batch.to_pylist())
            yield from (Record(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is damaged, or is not a Parquet file: {error}") from error
