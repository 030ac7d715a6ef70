"""Parquet, a batch at a time. Repeated values stay packed until their size is known."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from i2_hf.data.example import Row
from i2_hf.data.readers import limits
from i2_hf.data.readers.streams import open_seekable
from i2_hf.data.readers.table import HeaderTest, RawRow
from i2_hf.errors import DataError


def read_parquet(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_seekable(path) as file:
        try:
            metadata = pq.read_metadata(file)
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            chunks = [[group.column(index) for index in range(group.num_columns)] for group in groups]
            sizes = [sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in own) for own in chunks]
            is_small = path.stat().st_size < limits.SMALL_FILE_BYTES
            limits.check_unpacked_size(path, sum(sizes) if is_small else max(sizes, default=0))

            def batches() -> Iterator[Any]:
                for index, own in enumerate(chunks):
                    packed = [chunk.path_in_schema for chunk in own if chunk.has_dictionary_page]
                    table = pq.ParquetFile(file, metadata=metadata, read_dictionary=packed)
                    yield from (batch.to_struct_array() for batch in table.iter_batches(256, [index]))

            size = 0
            for batch in batches() if is_small else ():
                limits.check_unpacked_size(path, size := size + _unpacked_size(batch))
            rows = (row for batch in batches() for row in _rows(batch, path))
            yield from (RawRow(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is damaged, or is not a Parquet file: {error}") from error


def _rows(batch: Any, path: Path) -> Iterator[Row]:
    if _unpacked_size(batch) <= 8 * limits.MAX_ROW_CHARACTERS:
        yield from batch.to_pylist()
    elif len(batch) == 1:
        raise limits.row_too_long(str(path))
    else:
        yield from _rows(batch[: len(batch) // 2], path)
        yield from _rows(batch[len(batch) // 2 :], path)


def _unpacked_size(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_size, array.flatten()))
    if pa.types.is_map(array.type):
        return _unpacked_size(array.values)
    if pa.types.is_nested(array.type):
        return _unpacked_size(array.flatten())
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)
