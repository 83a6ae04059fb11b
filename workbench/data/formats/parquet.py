"""Read and write Parquet files, and read in-memory Arrow tables."""

import json
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.arrays import infer_array
from workbench.data.formats.source import SourceFile, check_column_count
from workbench.data.tables import deduplicate_names

BATCH_SIZE = 8192
# Field metadata for a column of class names. Each is one label, and is never parsed as a set.
CLASS_NAMES_KEY = b"workbench.classes"


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read a Parquet file in batches."""
    import pyarrow.parquet as pq  # Slow to import, and most files are not Parquet.

    with file.open_binary() as stream:
        try:
            parquet_file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            row_count = 0
            for batch in parquet_file.iter_batches(BATCH_SIZE):
                row_count += batch.num_rows
                file.progress(row_count / parquet_file.metadata.num_rows)
                yield _normalise_batch(batch, parquet_file.schema_arrow)
        except (pa.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise UserError(f"This cannot be read as Parquet. {reason}") from None


def read_table(table: pa.Table) -> Iterator[pa.Table]:
    """Split an in-memory table into non-empty batches, converted as in `read`."""
    batches = table.to_batches(BATCH_SIZE)
    return (_normalise_batch(batch, table.schema) for batch in batches if batch.num_rows)


def _normalise_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """Cast to the types that other readers yield, and decode Hugging Face class indices."""
    check_column_count(len(schema))
    hub_metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = hub_metadata.get("info", {}).get("features") or {}
    fields: list[pa.Field] = []
    arrays = []
    for name, field, array in zip(
        deduplicate_names(schema.names), schema, batch.columns, strict=True
    ):
        metadata = field.metadata
        if class_names := _get_class_names(features.get(field.name)):
            array = infer_array([_decode_class(value, class_names) for value in array.to_pylist()])
            metadata = {CLASS_NAMES_KEY: b""}
        elif (data_type := _simplify_type(array.type)) != array.type:
            array = array.cast(data_type)
        fields.append(pa.field(name, array.type, metadata=metadata))
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _simplify_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return _simplify_type(data_type.value_type)
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.list_(_simplify_type(data_type.value_type))
    return pa.string() if data_type in (pa.large_string(), pa.string_view()) else data_type


def _get_class_names(feature: Any) -> list[str]:
    """Return the names of a serialised `datasets.ClassLabel`, or of a list feature of one."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return names
        case {"feature": item_feature} | [item_feature]:
            return _get_class_names(item_feature)
    return []


def _decode_class(value: Any, class_names: list[str]) -> Any:
    """Map a class index, or a list of them, to names. A negative index means unlabelled."""
    if isinstance(value, list):
        return [name for item in value if (name := _decode_class(item, class_names)) is not None]
    if not isinstance(value, int):
        return value
    if value >= len(class_names):
        raise UserError(f"Class {value} is used, but only {len(class_names)} classes are named.")
    return None if value < 0 else class_names[value]


def write(table: pa.Table, file: IO[bytes]) -> None:
    """Write `table` as Parquet."""
    import pyarrow.parquet as pq  # Slow to import, and most files are not Parquet.

    pq.write_table(table, file)
