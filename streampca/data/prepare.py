"""Applies a recipe to decoded rows: filter, features, logs, missing values and weights."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.core.summary.blocks import Block
from streampca.data import filters, reader, types, vectors
from streampca.data.reader import Piece, Reading, Rows
from streampca.data.recipe import Recipe, Source
from streampca.errors import DataError, count

Mask = NDArray[np.bool_]
Matrix = Any  # an array, or in CSR form for wide Spark vectors that are mostly zeros

_REPLAY_REMEDY = "Correct it, or fit with `missing: drop`, which gives such rows null scores."


@dataclass(frozen=True)
class Prepared:
    """The block's tally counts `filtered` and `dropped` rows, `missing:FEATURE` and `unlisted:COLUMN`."""

    rows: Rows
    block: Block
    kept: Mask | None  # which of the rows are in the block; None for all
    has_gaps: bool


def read_prepared(
    piece: Piece, recipe: Recipe, how: Reading, skipped: Counter[str], also: Collection[str] = ()
) -> Generator[Prepared, None, None]:
    """`skipped` tallies the rows that the filter rules out unread."""
    for rows in _read(piece, recipe, (*recipe.columns, *also), how, skipped):
        yield Preparation(rows, recipe).run()


def _read(piece: Piece, recipe: Recipe, names: Collection[str], how: Reading, skipped: Counter[str]) -> Iterator[Rows]:
    def skip(group: Any) -> bool:
        return any(condition.rules_out(piece.footer, group) for condition in recipe.conditions)

    return reader.read(piece, names, how, skip if recipe.conditions else None, skipped)


def read_pieces(
    pieces: Sequence[Piece], recipe: Recipe, how: Reading, advance: Callable[[int], None], also: Collection[str] = ()
) -> Iterator[Prepared]:
    """For a fold: a block may span files. A last, empty one tallies the rows that the filter ruled out unread."""
    names, skipped = (*recipe.columns, *also), Counter[str]()
    blocks = (rows for piece in pieces for rows in _read(piece, recipe, names, how, skipped))
    for run in reader.short_runs(blocks, names, how.block_rows // 2):
        try:
            prepared = Preparation(Rows.joined(run), recipe).run()
        except DataError:
            for rows in run:  # so that the error names the right file and row
                Preparation(rows, recipe).run()
            raise
        yield prepared
        advance(len(prepared.rows))
    if skipped:
        rows = Rows(pieces[0].footer, pa.RecordBatch.from_pylist([]), range(0))
        yield Prepared(rows, Block.empty(recipe.width, skipped), None, False)
        advance(skipped["filtered"])


def read_blocks(
    pieces: Sequence[Piece], recipe: Recipe, how: Reading, advance: Callable[[int], None]
) -> Iterator[Block]:
    return (prepared.block for prepared in read_pieces(pieces, recipe, how, advance))


class Preparation:
    def __init__(self, rows: Rows, recipe: Recipe) -> None:
        self.rows, self.recipe = rows, recipe
        self.tally: Counter[str] = Counter()
        self.kept: Mask | None = None

    @np.errstate(over="ignore", invalid="ignore")
    def run(self) -> Prepared:
        recipe = self.recipe
        if recipe.conditions and not (passing := filters.all_hold(recipe.conditions, self.rows)).all():
            self.kept = passing
            self.tally["filtered"] = int((~passing).sum())
        values = self._features()
        weights = self._weights(recipe.weights) if recipe.weights else None
        incomplete = self._incomplete(values)
        if weights is not None and np.isnan(weights).any():
            incomplete = np.isnan(weights) | (False if incomplete is None else incomplete)
        if incomplete is not None and recipe.missing == "drop":
            self.tally["dropped"] = int(incomplete.sum())
            values = _select(values, ~incomplete)
            weights = None if weights is None else weights[~incomplete]
            self.kept = np.ones(len(self.rows), bool) if self.kept is None else self.kept
            self.kept[self.kept] = ~incomplete
        has_gaps = incomplete is not None and recipe.missing == "mean"
        return Prepared(self.rows, Block(values, weights, self.tally), self.kept, has_gaps)

    def _features(self) -> Matrix:
        parts: list[Matrix] = []
        for source, columns in self.recipe.runs:
            if source.categories:
                values = self._one_hot(source)
            else:
                values = self._vector(source) if source.length else self._scalars(columns)
                if source.step != "none":
                    values = self._logarithm(values, source.step, sum(part.shape[1] for part in parts))
            parts.append(values)
        return parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T

    def _passing(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.kept is None else _select(values, self.kept)

    def _scalars(self, names: tuple[str, ...]) -> NDArray[Any]:
        try:
            return self._passing(types.to_matrix(self.rows.select(names)))
        except pa.ArrowInvalid as error:
            key = next(name for name in names if name in self.rows.footer.file.keys)
            raise DataError(f"The partition key {key!r} of {self.rows.footer.file.path} is not a number.") from error

    def _vector(self, source: Source) -> Matrix:
        array = self.rows.column(source.column)
        kind = types.kind_of(array.type)
        if kind is types.Kind.NULL or (kind is not types.Kind.VECTOR and array.null_count == len(array)):
            return self._passing(np.full((len(array), source.width), np.nan))
        if self.kept is not None:
            array = array.filter(pa.array(self.kept))
        sizes = vectors.lengths(array)
        if (wrong := (sizes != source.width) & (sizes > 0)).any():
            row = int(wrong.argmax())
            remedy = f"Every row needs {source.width}; or leave the column out with `exclude`."
            self._fail(source.column, row, count(int(sizes[row]), "number"), remedy)
        try:
            if not vectors.stays_sparse(array, self.recipe):
                return vectors.to_matrix(array, sizes, source.width)
            if self.recipe.missing == "mean":
                return vectors.to_sparse(array, sizes, source.width, source.width)
            if null_rows := int(np.count_nonzero(sizes == 0)):  # one NaN drops such a row, and stands for them all
                self.tally.update({f"missing:{name}": null_rows for name in self.recipe.names[1:]})
            return vectors.to_sparse(array, sizes, source.width, 1)
        except ValueError as error:
            path = self.rows.footer.file.path
            raise DataError(f"Column {source.column!r} of {path} has {error}. Rewrite the file.") from error

    def _one_hot(self, source: Source) -> NDArray[Any]:
        places, missing = map(self._passing, filters.places_among(source.categories, source.column, self.rows))
        values = np.equal.outer(np.arange(source.width), places).T.astype(np.float64)
        values[missing] = np.nan
        self.tally[f"unlisted:{source.column}"] = int(np.count_nonzero((places < 0) & ~missing))
        return values

    def _logarithm(self, values: Matrix, step: str, first: int) -> Matrix:
        floor, function = (0, np.log) if step == "log" else (-1, np.log1p)
        rows, columns, outside = _find(values, lambda numbers: numbers <= floor)
        if len(rows) and not (self.recipe.is_replay and self.recipe.missing == "drop"):  # else they get null scores
            at = rows.argmin()
            remedy = "Use `log1p` for counts with zeros, or" if floor == 0 else "Do not transform it, or"
            remedy = _REPLAY_REMEDY if self.recipe.is_replay else f"{remedy} `filter` such rows out."
            self._fail(
                self.recipe.names[first + columns[at]], rows[at], f"{outside[at]:g}, which has no {step},", remedy
            )
        numbers = values if isinstance(values, np.ndarray) else values.data
        logs = function(np.where(numbers <= floor, np.nan, numbers) if len(rows) else numbers, dtype=np.float64)
        return logs if numbers is values else type(values)((logs, values.indices, values.indptr), values.shape)

    def _weights(self, name: str) -> NDArray[np.float64]:
        weights = self._scalars((name,))[:, 0].astype(np.float64)
        if (wrong := (weights < 0) | np.isinf(weights)).any():
            row = int(wrong.argmax())
            self._fail(name, row, f"the weight {weights[row]:g}", "Weights must be finite and at least 0.")
        if self.recipe.missing != "drop" and (unknown := np.isnan(weights)).any():
            self._fail(name, int(unknown.argmax()), "a missing weight", "Set `missing: drop` to leave such rows out.")
        return weights

    def _incomplete(self, values: Matrix) -> Mask | None:
        """Which rows have a missing value; None if none has."""
        if np.isfinite(values @ np.ones(values.shape[1], values.dtype)).all():
            return None
        rows, columns, found = _find(values, lambda numbers: ~np.isfinite(numbers))
        if not len(rows):  # only the sum overflowed
            return None
        names, is_replay = self.recipe.names, self.recipe.is_replay
        if len(infinite := np.flatnonzero(np.isinf(found))):
            first = infinite[rows[infinite].argmin()]
            remedy = "Replace it with a number or a null." if is_replay else "Fix it, or `filter` such rows out."
            self._fail(names[columns[first]], rows[first], "an infinite value", remedy)
        if self.recipe.missing == "error":
            first, remedy = rows.argmin(), self.recipe.remedy_for_missing
            self._fail(names[columns[first]], rows[first], "a missing value (null or NaN)", remedy)
        counts = np.bincount(columns)
        self.tally.update({f"missing:{names[at]}": int(counts[at]) for at in np.flatnonzero(counts).tolist()})
        incomplete = np.zeros(values.shape[0], bool)
        incomplete[rows] = True
        return incomplete

    def _fail(self, column: str, row: int, problem: str, remedy: str) -> NoReturn:
        number = self.rows.numbers[row if self.kept is None else np.flatnonzero(self.kept)[row]] + 1
        raise DataError(f"Column {column!r} has {problem} in row {number:,} of {self.rows.footer.file.path}. {remedy}")


def _find(values: Matrix, is_odd: Callable[[NDArray[Any]], Mask]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The rows, columns and values of the odd ones, from one pass in the block's own order."""
    if not isinstance(values, np.ndarray):
        places = np.flatnonzero(is_odd(values.data))
        return np.searchsorted(values.indptr, places, "right") - 1, values.indices[places], values.data[places]
    if values.flags.f_contiguous:
        columns, rows = np.divmod(np.flatnonzero(is_odd(values.T)), len(values))
    else:
        rows, columns = np.divmod(np.flatnonzero(is_odd(values)), values.shape[1])
    return rows, columns, values[rows, columns]


def _select(values: Matrix, mask: Mask) -> Matrix:
    """Some rows, without transposing a block that lies column by column."""
    if isinstance(values, np.ndarray) and values.flags.f_contiguous:
        return values.T.take(np.flatnonzero(mask), axis=-1).T
    return values[mask]
