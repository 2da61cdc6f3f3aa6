"""Arrow tables and pandas data frames, as rows held in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.data.catalog import Catalog
from streampca.data.footers import Footer
from streampca.data.glances import GLANCE_ROWS
from streampca.data.held import WHOLE, Held, Reader, footer_of, is_single_dtype
from streampca.data.prepare import Preparation, Prepared
from streampca.data.reader import Rows
from streampca.data.recipe import Recipe
from streampca.data.scores import is_single
from streampca.fs.storage import Storage


class Table(Held):
    """An Arrow table."""

    def __init__(self, data: pa.Table, name: str = WHOLE, first: int = 0) -> None:
        for place, field in enumerate(data.schema):
            # Polars gives categories as views, which PyArrow cannot decode. Only the dictionary is copied.
            if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
                type = pa.dictionary(field.type.index_type, pa.large_string(), field.type.ordered)
                data = data.set_column(place, field.with_type(type), data.column(place).cast(type))
        super().__init__(data, name, first)

    @cached_property
    def catalog(self) -> Catalog:
        return _TableCatalog(footer_of(self.name, self.rows, self.data.schema), self.data)

    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        self.catalog.check(recipe)
        footer, columns = self.catalog.footers[0], self.catalog.footers[0].schema.columns
        wanted = (columns[name].path[0] for name in [*recipe.columns, *also] if name in columns)
        table = self.data.select(list(dict.fromkeys(wanted)))

        def read(span: range) -> Prepared:
            batches = table.slice(span.start, len(span)).combine_chunks().to_batches()
            batch = batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)
            return Preparation(Rows(footer, batch, self._numbers(span)), recipe).run()

        return read

    def is_single(self, recipe: Recipe) -> bool:
        return is_single(self.catalog, recipe)


class Frame(Held):
    """A pandas data frame. Plain numbers stay in NumPy, which is quicker than going through Arrow."""

    def __init__(self, data: Any, name: str = WHOLE, first: int = 0) -> None:
        super().__init__(data, name, first)
        self.dtypes, labels = data.dtypes.tolist(), data.columns.tolist()
        self.names = [str(label) for label in labels]
        self.has_names = any(isinstance(label, str) for label in labels) or not all(map(_is_number, self.dtypes))

    @cached_property
    def catalog(self) -> Catalog:
        return self._table(list(range(self.width)), self._example).catalog

    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        if (places := self._plain_places(recipe)) is None or also:
            wanted = holders_of([*recipe.columns, *also])
            self.catalog.check(recipe)
            places = [place for place, name in enumerate(self.names) if name in wanted]
            return self._table(places, lambda place: _to_arrow(self.data.iloc[:, place])).reader(recipe, also)
        dtype = np.float32 if self.is_single(recipe) else np.float64
        is_every_column = places == list(range(self.width))

        def features(rows: slice) -> NDArray[Any]:
            block = self.data if rows.stop - rows.start == self.rows else self.data.iloc[rows]
            return (block if is_every_column else block.take(places, axis=1)).to_numpy(dtype)

        return self._reader_of(features, recipe)

    def is_single(self, recipe: Recipe) -> bool:
        if (places := self._plain_places(recipe)) is None:
            return is_single(self.catalog, recipe)
        return all(is_single_dtype(self.dtypes[place]) for place in places)

    def _plain_places(self, recipe: Recipe) -> list[int] | None:
        """Where the features are, if they are NumPy numbers that need no preparing."""
        if not self.has_names:
            return list(range(self.width))
        known = {name: place for place, name in enumerate(self.names) if _is_number(self.dtypes[place])}
        is_plain = recipe.columns == recipe.names and all(source.step == "none" for source in recipe.sources)
        if not is_plain or recipe.conditions or recipe.weights or len(set(self.names)) < self.width:
            return None
        return [known[name] for name in recipe.names] if known.keys() >= set(recipe.names) else None

    def _example(self, place: int) -> pa.Array:
        """The first values of a column, as long as any other column's."""
        if _is_number(dtype := self.dtypes[place]):
            return pa.nulls(GLANCE_ROWS, pa.from_numpy_dtype(dtype if dtype.itemsize <= 8 else np.float64))
        column = self.data.iloc[:, place]
        first = pa.chunked_array(_to_arrow((column.dropna() if dtype == "O" else column).iloc[:GLANCE_ROWS]))
        return pa.chunked_array([*first.chunks, pa.nulls(GLANCE_ROWS - len(first), first.type)])

    def _table(self, places: list[int], column: Callable[[int], pa.Array]) -> Table:
        arrays, names = [column(place) for place in places], [self.names[place] for place in places]
        if not arrays:  # Arrow would forget how many rows there are
            arrays, names = [pa.nulls(self.rows)], [""]
        return Table(pa.Table.from_arrays(arrays, names), self.name, self.first)


class _TableCatalog(Catalog):
    def __init__(self, footer: Footer, table: pa.Table) -> None:
        self.table = table
        super().__init__([footer], Storage())

    def _glance(self, footer: Footer, name: str) -> Iterator[pa.Array]:
        for batch in self.table.select([footer.schema.columns[name].path[0]]).to_reader(GLANCE_ROWS):
            yield Rows(footer, batch, range(len(batch))).column(name)


def holders_of(names: Iterable[str]) -> set[str]:
    """The columns that these may be, or be fields of. A struct's own name may have dots too."""
    return {holder for name in names for holder in accumulate(name.split("."), "{}.{}".format)}


def _to_arrow(column: Any) -> pa.Array:
    try:
        return pa.array(column.sparse.to_dense() if hasattr(column, "sparse") else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types can only be labels
        return pa.array(column.astype(str), from_pandas=True)


def _is_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"
