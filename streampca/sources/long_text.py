"""How long the text of a block would be, once its categories were spelled out."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.sources.part import Rows

TEXT_BYTES = 8 * 2**20  # that the text of a block may take, however tight the budget is
_OFFSETS = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}


def longest_in_dictionaries(array: pa.Array) -> int:
    """In bytes, of the dictionaries at any depth, added up; 0 if it has none of text."""
    if isinstance(array, pa.ExtensionArray):
        return longest_in_dictionaries(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(longest_in_dictionaries(array.field(place)) for place in range(array.type.num_fields))
    if not isinstance(array, pa.DictionaryArray):
        return longest_in_dictionaries(array.values) if hasattr(array, "values") else 0
    values = array.dictionary
    if not len(values) or values.type not in _OFFSETS:
        return 0
    # From the offsets, since a small command should not have to load Arrow's compute kernels.
    offsets: NDArray[np.integer] = np.frombuffer(
        values.buffers()[1], _OFFSETS[values.type], values.offset + len(values) + 1
    )
    return int(np.diff(offsets[values.offset :]).max())


def cut_for_categories(rows: Rows, labels: tuple[str, ...], room: int) -> Iterator[Rows]:
    """Categories take little room as they are read, but a cast or a writer may spell out every row's."""
    schema = rows.part.schema  # a repeated name is refused where the labels are taken
    names = [name for name in labels if name in schema.columns and name not in schema.repeated and rows.matrix is None]
    longest = sum(longest_in_dictionaries(rows.column(name)) for name in names)
    if longest * len(rows) <= max(room, TEXT_BYTES):
        yield rows
        return
    step = max(TEXT_BYTES // longest, 1)
    for start in range(0, len(rows), step):
        weights = None if rows.weights is None else rows.weights[start : start + step]
        yield Rows(rows.part, rows.numbers[start : start + step], rows.batch.slice(start, step), weights=weights)
