"""Witnesses: hashes of a few rows of each file, by which its rows are recognised in any other file.

They are taken while a file is read anyway. They survive a compaction, which may sort rows, mix them with others and
cut them into other files. A row is hashed by some of its features, since a fit reads no labels. It is
hashed again as float32, to which a compaction may round it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.engine import chunks
from streampca.engine.memory_estimate import mapping_demand, row_values
from streampca.engine.runner import Pass, Runner
from streampca.engine.shape import block_rows
from streampca.errors import DataError, SettingsError
from streampca.features.catalog import Catalog
from streampca.features.prepare import Prepared
from streampca.features.reading import Advance, read_prepared
from streampca.features.recipe import Recipe
from streampca.fs.storage import Storage
from streampca.sources.files import File
from streampca.sources.part import Part, Piece, Reading, Rows

# These two, the choice of rows and `_hashes` are part of the store's format.
PER_FILE, HASHED_FEATURES = 8, 16
HASH, ROW_BYTES = np.dtype("<u8"), 16
NO_ROWS = bytes(ROW_BYTES)  # the witnesses of a file that was read, and had no usable row

SAMPLED_ROWS = 2048  # of a searched file, to tell how often its rows repeat by themselves
LEAST_CHANCE = 1e-4  # that one file has a given row of another, though no row of its sample repeats
FALSE_ALARMS = 0.01  # the chance that a search which should find nothing finds something
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15) * np.arange(1, 2 * HASHED_FEATURES, 2, dtype=np.uint64)


class Verdict(Enum):
    FOUND = "found"
    ABSENT = "absent"
    UNKNOWN = "unknown"  # there are no witnesses, or rows repeat so often that finding them proves nothing


class Recorder:
    """An observer for `read_prepared`, which takes evenly spaced rows of each file."""

    def __init__(self, recipe: Recipe, features: list[int] | None = None) -> None:
        self.features = features or _hashed_features(recipe.width)
        self.found: dict[str, bytes] = defaultdict(bytes)  # by real path

    def __call__(self, run: list[Rows], prepared: Prepared) -> None:
        kept = None if prepared.kept is None else np.flatnonzero(prepared.kept)
        places: list[int] = []
        owners: list[str] = []
        for rows, start in zip(run, accumulate(map(len, run), initial=0), strict=False):
            if file := rows.part.file:
                wanted = [start + at - rows.numbers.start for at in _targets(rows.part.rows) if at in rows.numbers]
                if kept is not None:  # the next row that is in the block, if it is of this file
                    end = np.searchsorted(kept, start + len(rows))
                    wanted = sorted({int(place) for place in np.searchsorted(kept, wanted) if place < end})
                places += wanted
                owners += [file.real] * len(wanted)
        if places:
            values = _dense(prepared.block.values[places][:, self.features])
            with np.errstate(over="ignore", invalid="ignore"):
                both = _hashes(np.concatenate([values, values.astype(np.float32)])).reshape(2, -1).T.tobytes()
            for index, owner in enumerate(owners):
                self.found[owner] += both[index * ROW_BYTES : (index + 1) * ROW_BYTES]


@dataclass
class _Census:
    """Of one searched file."""

    witnessed: set[int] = field(default_factory=set)
    sample: Counter[int] = field(default_factory=Counter)  # how often each of the rows with the least hashes occurs
    is_coarse: bool = True  # every value is a whole number or a half, so that even a few rows may be equal by chance

    def add(self, other: _Census) -> None:
        self.witnessed |= other.witnessed
        self.sample.update(other.sample)
        self.is_coarse &= other.is_coarse

    @cached_property
    def chance(self) -> float:
        """That it has a given row of an unrelated file. Twice the share of rows that repeat, after Good and Turing."""
        repeated = sum(times > 1 for times in self.sample.values())
        return (2 * repeated + self.is_coarse) / (len(self.sample) + 1)


class Sightings:
    """Where a search found the witnesses of `suspects` files."""

    def __init__(self, censuses: dict[File, _Census] | None, suspects: int) -> None:
        self.censuses, self.suspects = censuses, suspects
        self.files: dict[int, list[File]] = defaultdict(list)
        for file, census in (censuses or {}).items():
            for witness in census.witnessed:
                self.files[witness].append(file)

    def holders(self, witnesses: bytes) -> list[File]:
        return list({file: None for each in _unpacked(witnesses) for file in self.files.get(each, ())})

    def may_be_chance(self, rows: int, holders: Collection[File]) -> bool:
        """A handful of rows of round numbers may well be measured twice."""
        censuses = self.censuses or {}
        return rows <= PER_FILE and bool(holders) and all(censuses[file].is_coarse for file in holders)

    def verdict(self, witnesses: bytes, among: Collection[File]) -> Verdict:
        if self.censuses is None or witnesses == NO_ROWS or not (hashes := _unpacked(witnesses)):
            return Verdict.UNKNOWN
        if not (seen := sum(any(file in among for file in self.files.get(each, ())) for each in hashes)):
            return Verdict.ABSENT
        chance = max(sum(self.censuses[file].chance for file in among), LEAST_CHANCE)
        if (
            math.comb(max(len(witnesses) // ROW_BYTES, seen), seen) * min(chance, 1) ** seen * self.suspects
            < FALSE_ALARMS
        ):
            return Verdict.FOUND
        return Verdict.UNKNOWN


def take(part: Part, recipe: Recipe, storage: Storage) -> bytes:
    """Of a file that no fit will read. It may well have been forgotten for being unreadable."""
    narrow, features = _narrowed(recipe)
    recorder, how = Recorder(narrow, features), Reading(storage, block_rows(narrow.width))
    with suppress(DataError, SettingsError):
        Catalog([part], storage).check(narrow)
        for _ in read_prepared([part.whole()], narrow, how, observer=recorder):
            pass
    return b"".join(recorder.found.values()) or NO_ROWS


def search(parts: Sequence[Part], witnesses: Sequence[bytes], recipe: Recipe, runner: Runner) -> Sightings:
    """Reads the hashed features of these files. `recipe` is the one that the witnesses were taken with."""
    wanted = np.unique(np.frombuffer(b"".join(witnesses), HASH))
    narrow, features = _narrowed(recipe)
    tasks = chunks.cut(parts, width := row_values(parts, narrow))
    if not len(wanted) or not tasks:
        return Sightings(None, len(witnesses))
    work, rows = partial(_search_chunk, narrow, features, wanted), sum(part.rows for part in parts)
    demand = mapping_demand(parts, narrow, len(tasks), made=min(width, HASHED_FEATURES))
    try:
        Catalog(parts, runner.storage).check(narrow)
        found = runner.fold(Pass("comparing", work, tasks, rows, demand, reads=[p.name for p in parts]), _merged)
    except DataError as error:
        if error.__cause__:  # a file could not be read
            raise
        return Sightings(None, len(witnesses))  # they do not suit the recipe: either it is changing, or the fit fails
    return Sightings(found, len(witnesses))


def _search_chunk(
    recipe: Recipe,
    features: list[int],
    wanted: NDArray[np.uint64],
    pieces: Sequence[Piece],
    how: Reading,
    advance: Advance,
) -> dict[File, _Census]:
    found: dict[File, _Census] = defaultdict(_Census)
    for piece in pieces:
        assert piece.part.file
        cutoff = np.uint64(min(2**64 * SAMPLED_ROWS // piece.part.rows, 2**64 - 1))
        for prepared in read_prepared([piece], recipe, how, advance):
            values = _dense(prepared.block.values[:, features])
            hashes, first = _hashes(values), np.nan_to_num(values[:SAMPLED_ROWS]) * 2
            nearest = wanted[np.searchsorted(wanted, hashes).clip(max=len(wanted) - 1)]
            sample = Counter(hashes[hashes <= cutoff].tolist())
            found[piece.part.file].add(_Census(set(hashes[nearest == hashes].tolist()), sample, not (first % 1).any()))
    return found


def _merged(results: Iterable[dict[File, _Census]]) -> dict[File, _Census]:
    total: dict[File, _Census] = defaultdict(_Census)
    for result in results:
        for file, census in result.items():
            total[file].add(census)
    return total


def _targets(rows: int) -> list[int]:
    """Never the first or last of many rows, which neighbouring files often share."""
    number = min(rows, PER_FILE)
    return [(2 * index + 1) * rows // (2 * number) for index in range(number)]


def _hashed_features(width: int) -> list[int]:
    number = min(width, HASHED_FEATURES)
    return [index * width // number for index in range(number)]


def _narrowed(recipe: Recipe) -> tuple[Recipe, list[int]]:
    """A recipe of just the columns that have hashed features, and where those features are in it."""
    hashed, sources, features, start, kept = _hashed_features(recipe.width), [], [], 0, 0
    for source in recipe.sources:
        if own := [kept + at - start for at in hashed if start <= at < start + source.width]:
            sources.append(source)
            features += own
            kept += source.width
        start += source.width
    missing = "drop" if recipe.missing == "drop" else "mean"
    return replace(recipe, sources=tuple(sources), missing=missing, weights=None), features  # type: ignore[arg-type]


def _dense(values: Any) -> NDArray[Any]:
    return values if isinstance(values, np.ndarray) else values.toarray()


@np.errstate(invalid="ignore")  # a file may hold signalling NaNs
def _hashes(values: NDArray[Any]) -> NDArray[np.uint64]:
    """Of each row, by its values and not their type. The mixing is that of SplitMix64."""
    numbers = values.astype(np.float64) + 0.0  # −0 becomes 0
    numbers[np.isnan(numbers)] = np.nan
    bits = numbers.view(np.uint64) + _MULTIPLIERS[: numbers.shape[1]]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits.sum(axis=1, dtype=np.uint64).astype(HASH, copy=False)


def _unpacked(witnesses: bytes) -> set[int]:
    return set(np.frombuffer(witnesses, HASH).tolist())
