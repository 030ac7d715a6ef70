"""Parquet, a batch at a time. Repeated values stay packed until their size is known."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from i2_hf.data.readers.limits import check_unpacked_size
from i2_hf.data.readers.streams import open_bytes
from i2_hf.data.readers.table import HeaderTest, RawRow
from i2_hf.errors import DataError

_BATCH_ROWS = 256
_SMALL_FILE_BYTES = 32 * 1024**2


def read_parquet(path: Path, is_column: HeaderTest) -> Iterator[RawRow]:
    import pyarrow as pa

    with open_bytes(path) as file:
        try:
            size = 0
            # A small file is measured whole before it is read, so that it never fills the memory.
            for batch in _batches(file, path) if path.stat().st_size < _SMALL_FILE_BYTES else ():
                check_unpacked_size(path, size := size + _unpacked_size(batch))
            rows = (row for batch in _batches(file, path) for row in batch.to_pylist())
            yield from (RawRow(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is damaged, or is not a Parquet file: {error}") from error


def _batches(file: Any, path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(file)
    for index in range(metadata.num_row_groups):
        columns = list(map(metadata.row_group(index).column, range(metadata.num_columns)))
        check_unpacked_size(path, sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in columns))
        packed = [column.path_in_schema for column in columns if column.has_dictionary_page]
        table = pq.ParquetFile(file, metadata=metadata, read_dictionary=packed)
        for batch in table.iter_batches(_BATCH_ROWS, [index]):
            rows = batch.to_struct_array()
            check_unpacked_size(path, _unpacked_size(rows))
            yield rows


def _unpacked_size(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_size, array.flatten()))
    if pa.types.is_nested(array.type):
        return _unpacked_size(array.values if pa.types.is_map(array.type) else array.flatten())
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)
