"""The store and the input as a run finds them."""

from collections import Counter
from dataclasses import dataclass

from streampca.errors import DataError, count, some
from streampca.pipeline.planning.changes import Changes, find_changes
from streampca.pipeline.planning.columns import Columns, settle_columns
from streampca.pipeline.planning.request import Request
from streampca.pipeline.publishing import next_entry
from streampca.store.log import Commit
from streampca.store.store import Snapshot, Store


@dataclass(frozen=True)
class Survey:
    request: Request
    store: Store
    head: Commit | None
    previous: Snapshot | None
    changes: Changes
    columns: Columns
    resume_from: int  # summaries made for this log entry or a later one may be taken over

    @property
    def entry(self) -> int:
        return next_entry(self.head)


def survey(request: Request, store: Store, head: Commit | None, resume_from: int) -> Survey:
    previous = store.open(head=head) if head else None
    if not head:
        store.check_is_ours()
    changes = find_changes(request, previous, store.storage)
    if not changes.counted:
        reasons = [
            f"{count(number, 'file')} left out because {why}"
            for why, number in Counter(changes.skipped.values()).items()
        ]
        raise DataError(
            f"No file would be left in the model{': ' * bool(reasons)}{some(reasons)}. A model needs at least 2 rows."
        )
    columns = settle_columns(request, previous, changes, store.storage)
    return Survey(request, store, head, previous, changes, columns, resume_from)
