"""A store written earlier, whose files are long gone, still opens and updates."""

import shutil

import numpy as np

from tests.lake import STORE, counts
from tests.oracle import B
from tests.store.keeping import DAYS, KEPT
from tests.support import succeed, write


def test_the_kept_store_opens_and_updates():
    shutil.copytree(KEPT, STORE)
    assert [each["pruned"] for each in succeed("history", STORE)["versions"]] == [True, False, False]
    succeed("show", STORE).assert_is_pca_of(np.vstack([*DAYS.values()]))

    outcome = succeed("update", STORE, write("new.parquet", B + 99))
    assert (outcome["version"], counts(outcome)) == (4, {"added": 1, "read": 1})
    outcome.assert_is_pca_of(np.vstack([*DAYS.values(), B + 99]))
    succeed("forget", STORE, "memory://lake/day=1").assert_is_pca_of(np.vstack([DAYS[2], DAYS[3], B + 99]))
    assert succeed("transform", STORE, "new.parquet", "-o", "scores")["rows"] == 4
