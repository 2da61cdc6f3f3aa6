"""Whatever happens to a lake and its store, the current version is the PCA of the rows that it should hold."""

import os
import shutil
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from streampca.fit import batches
from tests.faults import KINDS, call_failing
from tests.lake import STORE, Lake, assert_weighted
from tests.support import call, succeed

ANCHOR = "day=0/anchor"  # never deleted or forgotten, so that there is always something to fit
DAYS, PICKS, SIZES = st.integers(0, 4), st.integers(0, 99), st.integers(2, 7)
SETTINGS = st.one_of(
    st.tuples(st.just("model__components"), st.integers(1, 3)),
    st.tuples(st.sampled_from(["model__scale", "model__center", "output__scores"]), st.booleans()),
    st.tuples(st.just("model__method"), st.sampled_from(["auto", "gram", "tsqr", "krylov"])),
    st.tuples(st.just("refit__window"), st.sampled_from([None, {"by": "day", "last": 1}, {"by": "day", "last": 3}])),
    st.tuples(st.just("refit__half_life"), st.sampled_from([None, {"by": "day", "after": 1.5}])),
)


@dataclass(frozen=True, eq=False)
class Part:
    """The rows that one file had when the model took them."""

    name: str
    rows: np.ndarray
    pinned: bool = False
    retired: bool = False
    is_read: bool = False  # a file that `update` names outside the window is not, until the window reaches it


@dataclass(frozen=True)
class Expected:
    settings: dict
    parts: tuple = ()
    forgotten: frozenset = frozenset()

    def weights(self):
        """Of the parts that count."""
        window, half_life = self.settings.get("refit__window"), self.settings.get("refit__half_life")
        days = sorted({day_of(part.name) for part in self.parts})[-window["last"] if window else 0 :]
        ages = {part: days[-1] - day_of(part.name) for part in self.parts if day_of(part.name) in days}
        return {part: 0.5 ** (age / half_life["after"]) if half_life else 1.0 for part, age in ages.items()}


def day_of(name):
    return int(name.removeprefix("day=").partition("/")[0])


class History(RuleBasedStateMachine):
    """Every rule ends in a command, so that the expectation never has to guess what a change meant."""

    def __init__(self, mode):
        super().__init__()
        for folder in ("data", STORE):
            shutil.rmtree(folder, ignore_errors=True)
        self.lake, self.append = Lake(refit__mode=mode), mode == "append"
        self.names, self.versions, self.oldest = map("f{}".format, count()), {}, 1

    @initialize(files=st.lists(st.tuples(DAYS, SIZES), max_size=6), setting=SETTINGS)
    def first_fit(self, files, setting):
        self.lake.put(ANCHOR, 5)
        for day, size in files:
            self.lake.put(f"day={day}/{next(self.names)}", size)
        self.adopt(setting)
        self.now = Expected(self.lake.settings)
        self.run()

    @rule(day=DAYS, sizes=st.lists(SIZES, min_size=1, max_size=3))
    def add(self, day, sizes):
        for size in sizes:
            self.lake.put(f"day={day}/{next(self.names)}", size)
        self.run()

    @rule(pick=PICKS, size=SIZES, answer=st.sampled_from(["add", "replace"]))
    def rewrite(self, pick, size, answer):
        self.lake.put(self.pick(self.lake.files, pick), size)
        self.run(answer)

    @rule(pick=PICKS)
    def compact(self, pick):
        day = day_of(self.pick(self.lake.files, pick))
        if names := [name for name in self.lake.files if day_of(name) == day and name != ANCHOR]:
            self.lake.compact(names, f"day={day}/{next(self.names)}")
            self.run("replace")

    @rule(pick=PICKS)
    def delete(self, pick):
        if name := self.pick(self.lake.files.keys() - {ANCHOR}, pick):
            self.lake.delete(name)
            self.run()

    @rule(setting=SETTINGS)
    def change_a_setting(self, setting):
        self.adopt(setting)
        self.run()

    @rule(day=DAYS, size=SIZES, kind=st.sampled_from(KINDS), at=st.integers(0, 30))
    def crash(self, day, size, kind, at):
        self.lake.put(f"day={day}/{next(self.names)}", size)
        call_failing(self.command("add"), kind, at)
        if (shown := succeed("show", STORE))["version"] not in self.versions:
            self.record(shown, self.after_run("add"))
        self.holds_the_right_rows()
        self.run()

    @rule(pick=PICKS)
    def update(self, pick):
        self.run()  # so that nothing else is pending
        name = self.pick(self.lake.files, pick)
        rows = self.lake.files[name]
        same = next((part for part in self.now.parts if part.rows is rows), Part(name, rows))
        parts = [*(part for part in self.now.parts if part is not same), replace(same, pinned=True)]
        expected = self.settled(Expected(self.lake.settings, parts, self.now.forgotten - {name}), "add")
        flags = [flag for flag in self.command("add") if flag.startswith("--")]
        self.record(succeed("update", STORE, self.lake.path(name), *flags), expected)

    @rule(pick=PICKS)
    def forget(self, pick):
        name = self.pick({part.name for part in self.now.parts}, pick)
        if name != ANCHOR and (parts := tuple(part for part in self.now.parts if part.name != name)):
            expected = self.settled(Expected(self.now.settings, parts, self.now.forgotten | {name}), "add")
            outcome = call("forget", STORE, self.lake.path(name), "--json")
            if outcome.status:  # only after a rollback, to a version whose files have since gone
                assert "has vanished or changed" in outcome["error"]
                assert not all(map(self.is_on_disk, parts))
            else:
                self.record(outcome, expected)

    @rule(pick=PICKS)
    def roll_back(self, pick):
        number = self.pick(range(self.oldest, max(self.versions) + 1), pick)
        outcome = succeed("rollback", STORE, number)
        self.now = self.versions[outcome["version"]] = self.versions[number]

    @rule(keep=st.integers(1, 3))
    def prune(self, keep):
        succeed("prune", STORE, "--keep-versions", keep)
        self.oldest = max(self.oldest, max(self.versions) - keep + 1)
        self.check(succeed("show", STORE, "--version", self.oldest), self.versions[self.oldest])

    @invariant()
    def holds_the_right_rows(self):
        self.check(succeed("show", STORE), self.now)

    def check(self, outcome, expected):
        weights = expected.weights()
        model = {name: expected.settings.get(f"model__{name}", name == "center") for name in ("center", "scale")}
        assert_weighted(outcome, [part.rows for part in weights], list(weights.values()), **model)

    def adopt(self, setting):
        if not (self.append and "krylov" in setting):  # which must read every file again
            self.lake.settings = self.lake.settings | dict([setting])

    def command(self, answer):
        return self.lake.command("--accept", refit__rewrites=answer)

    def run(self, answer="add"):
        self.record(succeed(*self.command(answer)), self.after_run(answer))

    def record(self, outcome, expected):
        """A command that publishes nothing must have had nothing to change."""
        self.check(outcome, expected)
        self.now = self.versions.setdefault(outcome["version"], expected)

    def after_run(self, answer):
        parts = [part for part in self.now.parts if self.lasts(part) or self.is_on_disk(part)]
        pins = {part.name for part in self.now.parts if part.pinned and not part.retired}
        parts += [
            Part(name, rows, pinned=name in pins)
            for name, rows in self.lake.files.items()
            if name not in self.now.forgotten and all(part.rows is not rows for part in parts)
        ]
        return self.settled(Expected(self.lake.settings, parts, self.now.forgotten), answer)

    def settled(self, expected, answer):
        """After the window has been applied and `rewrites` has been answered."""
        counted = expected.weights()
        fresh = [part for part in counted if not part.is_read]
        heirs = {part: self.heirs_of(part, fresh) for part in expected.parts}
        replaced = [part for part in expected.parts if heirs[part] and answer == "replace"]
        pins = {heir for part in replaced if part.pinned for heir in heirs[part]}
        parts = [
            Part(
                part.name,
                part.rows,
                pinned=part.pinned or part in pins,
                retired=part.retired or bool(heirs[part]),
                is_read=part.is_read or part in counted,
            )
            for part in expected.parts
            if part not in replaced and (part in counted or part.pinned or self.lasts(part))
        ]
        return replace(expected, parts=tuple(parts))

    def lasts(self, part):
        return part.is_read and (self.append or part.pinned)

    def heirs_of(self, part, fresh):
        if part.retired or self.is_on_disk(part):
            return []
        if part.name in self.lake.files:
            return [each for each in fresh if each.name == part.name]
        return [each for each in fresh if day_of(each.name) == day_of(part.name)]

    def is_on_disk(self, part):
        return self.lake.files.get(part.name) is part.rows

    @staticmethod
    def pick(options, pick):
        return sorted(options)[pick % len(options)] if options else None


@pytest.mark.parametrize(("mode", "shares_summaries"), [("mirror", False), ("mirror", True), ("append", False)])
def test_the_current_version_is_always_the_pca_of_its_rows(mode, shares_summaries, monkeypatch):
    if shares_summaries:  # as the files of a folder do when there are many
        monkeypatch.setattr(batches, "FEW_FILES", 0)
    effort = settings(max_examples=int(os.environ.get("STREAMPCA_HISTORIES", 8)), stateful_step_count=15)
    run_state_machine_as_test(lambda: History(mode), settings=effort)
