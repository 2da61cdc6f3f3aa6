"""The size of a problem: of its blocks, and of what Krylov would hold for it."""

from dataclasses import dataclass

from streampca.core.model.choosing import Components
from streampca.core.solve.krylov import RANDOM_VECTORS

LEAST_KRYLOV_FEATURES = 500
MOST_PASSES = 500
PRODUCT_ROWS = 1024  # in a task, so that the product that it returns is small beside them
SINGLE_WORK, SINGLE_FEATURES = 4e9, 64  # rows × features², and features, for float32 products to be worth their risk
BLOCK_BYTES = 4 * 2**20  # with its shifted copy, about a core's share of the last cache
BLOCK_ROWS = (4096, 131_072)  # with fewer, adding up d × d products would rival making them
MOST_BLOCK_BYTES = 256 * 2**20
LEAST_BLOCK_ROWS = 16


def block_rows(width: int, label_bytes: int = 0) -> int:
    """Where memory is no object."""
    rows = min(max(BLOCK_BYTES // (8 * width), BLOCK_ROWS[0], 2 * width), BLOCK_ROWS[1])
    return max(min(rows, MOST_BLOCK_BYTES // (8 * width + label_bytes)), 1)


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    components: Components
    single: bool = False
    density: float = 1.0  # below 1 for sparse blocks
    is_in_memory: bool = False

    @property
    def wanted(self) -> int:
        return min(self.components, self.width) if isinstance(self.components, int) else self.width

    @property
    def expected_components(self) -> int:
        """A rule that chooses the count is taken to keep at most a hundred."""
        return min(self.rows, self.wanted, self.width if self.components == "all" or self.is_counted else 100)

    @property
    def is_counted(self) -> bool:
        return isinstance(self.components, int)

    @property
    def wants_few(self) -> bool:
        """Then the retained variances are seldom tiny beside the features' own."""
        return self.is_counted and 8 * self.wanted <= self.width

    @property
    def wants_all(self) -> bool:
        return self.components == "all" or (self.is_counted and self.wanted == self.width)

    @property
    def single_pays(self) -> bool:
        return self.single and self.width >= SINGLE_FEATURES and self.rows * self.width**2 >= SINGLE_WORK

    @property
    def may_iterate(self) -> bool:
        return self.width >= LEAST_KRYLOV_FEATURES and 8 * self.wanted <= min(self.rows, self.width)

    @property
    def values(self) -> float:
        return self.rows * self.width * self.density

    @property
    def bytes(self) -> float:
        return self.values * ((4 if self.single else 8) + 4 * (self.density < 1))

    def block(self, is_kept: bool) -> int:
        """Narrow blocks need the fewest products in all, and wide ones the fewest passes."""
        return RANDOM_VECTORS if is_kept else 8 * ((self.wanted + 29) // 8)

    @property
    def widest_block(self) -> int:
        return min(self.block(is_kept=False), self.width)

    @property
    def least_basis(self) -> int:
        return min(self.wanted + 3 * self.widest_block, self.width)

    @property
    def ideal_basis(self) -> int:
        return min(3 * self.wanted + 320, self.width)
