"""Whatever happens to a lake and its stores, the current version is the PCA of the rows that it should hold.

The commands and Python each keep a store of one lake. The oracle knows what the product has to infer: every row has
an `id`, and a file's `Content` stays one object however the file is renamed, linked or moved.

For a longer search, set STREAMPCA_HISTORIES to the number of histories for each case. Failures are not shrunk, which
would take minutes; the steps that led to one are printed with it.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import streampca
from streampca.fit import batches
from tests.faults import KINDS, failing
from tests.lake import LONG_AGO, MIXING, STORE, Lake, assert_weighted
from tests.support import call, contents, refuse, sets, succeed, write

DAYS, PICKS = st.integers(0, 3), st.integers(0, 99)
SIZES = st.sampled_from([4, 4, 2, 7, 20])  # few, so that many files have the same size in bytes
FILES = st.lists(st.tuples(DAYS, SIZES), min_size=2, max_size=6)
NEXT = st.sampled_from(["run", "run", "run", "wait", "wait", "update"])  # what follows a change to the lake
ANSWERS = st.sampled_from(["add", "replace"])
MOVES = st.sampled_from(["rename", "copy", "download"])
SETTINGS = st.one_of(
    st.tuples(st.just("refit__window"), st.sampled_from([{"by": "day", "last": 2}, {"by": "day", "last": 1}, None])),
    st.tuples(st.just("refit__half_life"), st.sampled_from([{"by": "day", "after": 1.5}, None])),
    st.tuples(st.just("model__components"), st.integers(1, 3)),
    st.tuples(st.sampled_from(["model__scale", "model__center", "output__scores"]), st.booleans()),
    st.tuples(st.just("model__method"), st.sampled_from(["auto", "gram", "tsqr", "krylov"])),
)
LARGE = 70_000  # bytes: too many to be compared one by one, so that a copy is not known for certain
DOUBTS = {"rewrites", "forgotten"}


# The lake


@dataclass(frozen=True, eq=False)
class Content:
    """What one write put into a file."""

    day: int
    ids: frozenset

    def shares_rows_with(self, others):
        return any(other is not self and self.ids & other.ids for other in others)


class Project:
    """The current folder. Files are named "input/3/f7" or "landing/3/f7", wherever the input is by now."""

    def __init__(self, is_partitioned, is_large):
        self.is_partitioned, self.is_large, self.input, self.files = is_partitioned, is_large, "data", {}
        self.rng, self.rows, self.numbers = np.random.default_rng(0), np.empty((0, 3)), count()
        self.top = Path(tempfile.mkdtemp(dir=".")).absolute()
        (self.top / "project").mkdir()
        os.chdir(self.top / "project")

    def path(self, name):
        area, day, stem = name.split("/")
        folder = f"day={day}" if self.is_partitioned else f"folder-{day}"
        return Path(self.input if area == "input" else area, folder, f"{stem}.parquet")

    def new_name(self, day, area="input"):
        name = f"{area}/{day}/f{next(self.numbers)}"
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        return name

    def new_ids(self, size):
        self.rows = np.vstack([self.rows, self.rng.standard_normal((size, 3)) @ MIXING + 100])
        return range(len(self.rows) - size, len(self.rows))

    def put(self, name, ids):
        """In any order, and at a time of its own, however coarse the file system's clock."""
        ids = self.rng.permutation(sorted(ids))
        self.path(name).unlink(missing_ok=True)
        columns = {"id": ids} | dict(zip("xyz", self.rows[ids].T, strict=True))
        columns |= {"padding": [bytes(LARGE), *[b""] * (len(ids) - 1)]} if self.is_large else {}
        write(self.path(name), columns, compression="none", use_dictionary=False)
        os.utime(self.path(name), (moment := LONG_AGO + next(self.numbers), moment))
        self.files[name] = Content(int(name.split("/")[1]), frozenset(ids.tolist()))
        return name

    def add(self, day, size, area="input"):
        return self.put(self.new_name(day, area), self.new_ids(size))

    def delete(self, *names):
        for name in names:
            self.path(name).unlink()
            del self.files[name]

    def duplicate(self, name, how, area="input"):
        new = self.new_name(self.files[name].day, area)
        how(self.path(name).absolute(), self.path(new))
        self.files[new] = self.files[name]
        return new

    def copied(self, names):
        """A copy of a large file may be taken for a file that was written again with the same rows."""
        copies = {self.files[name]: replace(self.files[name]) for name in names if self.is_large}
        self.delete(*(name for content in copies for name in self.names_of(content)[1:]))  # nor are its links known
        self.files = {name: copies.get(content, content) for name, content in self.files.items()}

    def names_of(self, content):
        return [name for name, each in self.files.items() if each is content]

    @property
    def listed(self):
        return {name: content for name, content in self.files.items() if name.startswith("input/")}


def move(old, new, how):
    """A copy keeps each file's time but not its inode, and a download keeps neither. All keep hard links."""
    copies = {}

    def copy(source, target):
        if (first := copies.setdefault(os.stat(source).st_ino, target)) != target:
            return os.link(first, target)
        return (shutil.copy2 if how == "copy" else shutil.copyfile)(source, target)

    if how == "rename":
        os.rename(old, new)
    else:
        shutil.copytree(old, new, symlinks=True, copy_function=copy)
        shutil.rmtree(old)


# What a version should hold


@dataclass(frozen=True)
class Expected:
    settings: dict
    parts: dict = field(default_factory=dict)  # each content that it has taken, with the name that its file had
    pinned: frozenset = frozenset()
    read: frozenset = frozenset()  # one outside the window is not, until the window reaches it
    gone: frozenset = frozenset()  # whose files it has seen to be gone
    forgotten: frozenset = frozenset()
    unknown: frozenset = frozenset()  # those of them that were never read, so that their rows cannot be recognised
    barred: frozenset = frozenset()  # the names of forgotten files
    lake: tuple = ()  # as it was when the whole input was last looked at

    def weights(self):
        """Of the parts that count."""
        window, half_life = self.settings.get("refit__window"), self.settings.get("refit__half_life")
        days = sorted({part.day for part in self.parts})[-window["last"] if window else 0 :]
        ages = {part: days[-1] - part.day for part in self.parts if part.day in days}
        return {part: 0.5 ** (age / half_life["after"]) if half_life else 1.0 for part, age in ages.items()}

    def lasts(self, part):
        return part in self.read and (part in self.pinned or self.settings["refit__mode"] == "append")

    def settled(self):
        """What counts has been read. What does not is remembered only if it is there for good."""
        counted = self.weights()
        parts = {
            part: name
            for part, name in self.parts.items()
            if part in counted or part in self.pinned or self.lasts(part)
        }
        read = self.read.union(counted).intersection(parts)
        return replace(self, parts=parts, read=read, pinned=self.pinned.intersection(parts))


class Outlook:
    """What a run should make of the lake, or an update that names some of its files."""

    def __init__(self, before, project, settings, named=None, taken_back=()):
        files, is_run = project.files, named is None
        shown = project.listed if is_run else {name: files[name] for name in named}
        # A file that is kept for good is watched wherever it is.
        watched = (name for part, name in before.parts.items() if before.lasts(part) and part not in before.gone)
        shown |= {name: files[name] for name in watched if name in files and files[name] not in before.parts}
        forgotten = frozenset(e for e in before.forgotten if not any(e.ids & files[n].ids for n in taken_back))
        barred = before.barred.difference(*(project.names_of(files[name]) for name in taken_back))
        unknown = {content for name, content in shown.items() if name in barred} - {*before.parts, *forgotten}
        forgotten |= unknown
        unknown = before.unknown & forgotten | unknown
        for content in forgotten.intersection(shown.values()):  # a forgotten file stays out under its new name
            barred |= {min(names)} if barred.isdisjoint(names := project.names_of(content)) else set()
        offered = {content: name for name, content in reversed(shown.items()) if content not in forgotten}

        there = set(files.values())
        stays = replace(before, settings=settings).lasts
        parts = {
            part: name
            for part, name in before.parts.items()
            if not is_run or stays(part) or (part in before.pinned and part in there)
        }
        rewritten = {files[name] for part, name in before.parts.items() if part in before.pinned and name in shown}
        pinned = before.pinned | (rewritten if is_run else set(offered))
        self.plain = replace(before, settings=settings, parts=parts | offered, pinned=pinned)
        self.plain = replace(self.plain, forgotten=forgotten, unknown=unknown, barred=barred)
        if set(project.listed) <= set(shown):
            self.plain = replace(self.plain, lake=(project.input, dict(files)))

        counted = [part for part in self.plain.weights() if part in there]
        self.fresh = [part for part in counted if part not in before.read]
        self.missing = {part for part in parts if part not in there}
        self.returning = [part for part in self.fresh if part.shares_rows_with(forgotten)]
        self.may_return = any(part.day == each.day for part in unknown - there for each in self.fresh)
        # Rows that the model has for good, and that are in other files now.
        self.repeated = {part for part in self.missing if part in before.read and part.shares_rows_with(counted)}
        # Those whose file holds other rows now, or whose partition has just been filled anew. Only a person can tell.
        self.overwritten = {part for part in self.missing if files.get(parts[part]) in self.fresh}
        self.overwritten -= before.gone | self.repeated
        self.swapped = self.overwritten | {
            part
            for part in self.missing - before.gone - self.repeated
            if any(each.day == part.day for each in self.fresh)
        }
        self.may_ask = bool(self.repeated or (self.swapped if project.is_partitioned else self.overwritten))
        self.waiting = {part for part in self.missing if files.get(parts[part]) not in (None, *self.fresh)}

    def expected(self, answer=None):
        """No row counts twice, whatever the answer. Other rows go only if it is `replace`."""
        plain = self.plain
        leaving = self.repeated | (self.swapped if answer == "replace" else set())
        pinned = {part for part in plain.parts if part.shares_rows_with(leaving & plain.pinned)}
        if answer == "replace":  # the files that take the place of a pinned one are pinned
            days = {part.day for part in (leaving - self.overwritten) & plain.pinned}
            pinned |= {part for part in self.fresh if part.day in days}
        elif answer == "add":
            pinned |= self.overwritten if plain.settings["refit__mode"] == "mirror" else set()
        parts = {part: name for part, name in plain.parts.items() if part not in leaving}
        gone = frozenset(self.missing - self.waiting | self.missing & plain.gone)
        return replace(plain, parts=parts, pinned=plain.pinned | pinned, gone=gone).settled()


# The fronts


@dataclass
class Reply:
    status: int
    guards: frozenset = frozenset()
    error: str = field(default="", compare=False)
    files: dict | None = None  # as it reports them, which `save` does not
    opened: frozenset = frozenset()  # as the disk saw them


class Commands:
    store = "by-commands"

    def run(self, path, settings, answer="stop", accept=False):
        flags = sets(**settings, refit__rewrites=answer)
        return self.call("fit", path, "-o", self.store, *flags, *["--accept"] * accept)

    def update(self, paths, answer="stop", accept=False):
        return self.call("update", self.store, *paths, *sets(refit__rewrites=answer), *["--accept"] * accept)

    def forget(self, path):
        return self.call("forget", self.store, path)

    @staticmethod
    def call(*arguments):
        outcome = call(*arguments, "--json")
        if outcome.status in (0, 130):
            return Reply(outcome.status, files=None if outcome.status else outcome["files"])
        return Reply(outcome.status, frozenset(outcome["guards"] if outcome.status == 3 else ()), outcome["error"])


class Python(Commands):
    """It has no `forget` of its own."""

    store = "by-python"

    def run(self, path, settings, answer="stop", accept=False):
        given = settings | {"input__path": path, "output__path": self.store, "refit__rewrites": answer}
        overrides = {key.replace("__", "."): value for key, value in given.items()}
        return self.attempt(lambda: streampca.run({}, overrides, accept=accept).files)

    def update(self, paths, answer="stop", accept=False):
        def update():
            model = streampca.load(self.store).partial_fit([str(path) for path in paths], rewrites=answer)
            model.save(self.store, accept=accept)

        return self.attempt(update)

    @staticmethod
    def attempt(action):
        try:
            return Reply(0, files=action())
        except streampca.GuardError as error:
            return Reply(3, frozenset(error.guards), str(error))
        except streampca.StreampcaError as error:
            return Reply(1, error=str(error))


FRONTS = Commands(), Python()


class History(RuleBasedStateMachine):
    def __init__(self, mode, opened):
        super().__init__()
        self.settings, self.opened = {"refit__mode": mode, "output__scores": False}, opened

    def teardown(self):
        if project := getattr(self, "project", None):
            os.chdir(project.top.parent)
            shutil.rmtree(project.top)

    @initialize(is_partitioned=st.booleans(), is_large=st.booleans(), files=FILES)
    def first_fit(self, is_partitioned, is_large, files):
        self.project = Project(is_partitioned, is_large)
        self.anchor = self.project.add(0, 5)  # never changed or forgotten, so that there is always something to fit
        for day, size in files:
            self.project.add(day, size)
        self.start_again()

    # Changes to the lake

    @rule(day=DAYS, sizes=st.lists(SIZES, min_size=1, max_size=3), then=NEXT)
    def add(self, day, sizes, then):
        for size in sizes:
            self.project.add(day, size)
        self.go_on(then)

    @rule(pick=PICKS, size=SIZES, extends=st.booleans(), answer=ANSWERS, by_update=st.booleans())
    def rewrite(self, pick, size, extends, answer, by_update):
        self.catch_up()
        project = self.project
        if name := self.pick((n for n, each in project.listed.items() if project.names_of(each) == [n]), pick):
            project.put(name, [*project.new_ids(size), *(project.files[name].ids if extends else ())])
            has_own_summary = batches.FEW_FILES and succeed("show", FRONTS[0].store)["method"] != "krylov"
            by_update = by_update and (answer == "replace" or has_own_summary)  # or its old rows could not be kept
            self.refit([name] if by_update and name not in self.now.barred else None, answer=answer)

    @rule(pick=PICKS, pieces=st.integers(1, 2), new_rows=st.sampled_from([0, 3]), is_caught=st.booleans(), then=NEXT)
    def compact(self, pick, pieces, new_rows, is_caught, then):
        """A compaction writes before it deletes. A run between the two counts both, as any reader would."""
        project = self.project
        if name := self.pick(project.listed, pick):
            day = project.files[name].day
            names = [name for name, each in project.listed.items() if each.day == day and name != self.anchor]
            ids = [*set().union(*(project.files[name].ids for name in names)), *project.new_ids(new_rows)]
            if is_caught:
                self.catch_up()
                is_caught = self.now.unknown.isdisjoint(map(project.files.get, names))  # or else nothing could tell
            for piece in np.array_split(project.rng.permutation(ids), min(pieces, len(ids) // 2)):
                project.put(project.new_name(day), piece)
            if is_caught:
                self.refit()
            project.delete(*(name for name in names if name in project.files))
            self.go_on("run" if is_caught else then)

    @rule(pick=PICKS, is_refilled=st.booleans())
    def delete(self, pick, is_refilled):
        """A landing folder is emptied, and filled again with files of the same size."""
        self.catch_up()
        if name := self.pick(self.project.files, pick):
            content = self.project.files[name]
            self.project.delete(name)
            if is_refilled:
                self.project.add(content.day, len(content.ids))
            self.refit()

    @rule(pick=PICKS, then=NEXT)
    def rename(self, pick, then):
        """Within the input, or from the landing folder into it."""
        if name := self.pick(self.project.files, pick):
            self.project.duplicate(name, os.rename)
            del self.project.files[name]
            self.go_on(then)

    @rule(pick=PICKS, then=NEXT)
    def link(self, pick, then):
        if name := self.pick(self.project.listed, pick):
            self.project.duplicate(name, os.link)
            self.go_on(then)

    @rule(pick=PICKS, how=st.sampled_from([shutil.copyfile, shutil.copy2]), keeps_original=st.booleans())
    def copy_within_the_input(self, pick, how, keeps_original):
        """While the input holds both, both count."""
        self.catch_up()
        project = self.project
        if name := self.pick((name for name, each in project.listed.items() if each in self.now.weights()), pick):
            copy = project.duplicate(name, how)
            project.files[copy] = replace(project.files[name])
            self.refit()
            project.delete(*[copy] if keeps_original else project.names_of(project.files[name]))
            self.refit()

    @rule(pick=PICKS, how=st.sampled_from([os.link, os.symlink, shutil.copyfile, shutil.copy2]))
    def update_with_a_copy_or_a_link(self, pick, how):
        self.catch_up()
        project, is_copy = self.project, how not in (os.link, os.symlink)
        if name := self.pick((name for name, each in project.listed.items() if each in self.now.weights()), pick):
            copy, moments = project.duplicate(name, how, "landing"), list(self.moments)
            self.refit([copy], is_copy=is_copy)
            self.moments = moments  # no rollback goes to where the model has the copy, which the oracle cannot tell
            self.refit(is_copy=is_copy)
            project.delete(copy)
            self.refit()

    @rule(how=MOVES, then=NEXT)
    def move_the_project(self, how, then):
        old, new = Path.cwd(), self.project.top / f"project-{next(self.project.numbers)}"
        os.chdir(self.project.top)
        move(old, new, how)
        os.chdir(new)
        self.project.copied(self.project.files if how != "rename" else ())
        self.go_on(then)

    @rule(how=MOVES)
    def move_the_input(self, how):
        project = self.project
        move(project.input, new := f"data-{next(project.numbers)}", how)
        project.input = new
        project.copied(project.listed if how != "rename" else ())
        self.refit()

    # Commands

    @rule(setting=SETTINGS)
    def change_a_setting(self, setting):
        needs_days, rereads = setting[0].startswith("refit"), "krylov" in setting
        if (self.project.is_partitioned or not needs_days) and not (rereads and "append" in self.settings.values()):
            self.settings = self.settings | dict([setting])
            self.refit()

    @rule(day=DAYS, size=SIZES)
    def update_with_a_new_file(self, day, size):
        self.catch_up()
        self.refit([self.project.add(day, size, "landing")])

    @rule(pick=PICKS)
    def update_with_a_known_file(self, pick):
        """It is pinned, and taken back if it was forgotten."""
        self.catch_up()
        project = self.project
        if name := self.pick((n for n, each in project.files.items() if project.names_of(each) == [n]), pick):
            self.refit([name], taken_back=[name])

    @rule(pick=PICKS)
    def forget(self, pick):
        """Also straight after a rollback, and of a file that has gone."""
        project = self.project
        if self.now.lake[0] != project.input:
            self.refit()
        now, there = self.now, set(project.files.values())
        choices = {
            name: part
            for part, name in now.parts.items()
            if project.files.get(name) is part or not (name in project.files or part in there)
            if not part.shares_rows_with({*now.parts, *there}) and [*now.parts.values()].count(name) == 1
        }
        if (name := self.pick(choices, pick)) and len(now.read) > 1:
            parts = {part: each for part, each in now.parts.items() if each != name}
            after = replace(now, parts=parts, forgotten=now.forgotten | {choices[name]}, barred=now.barred | {name})
            after = replace(after, unknown=now.unknown | {choices[name]} - now.read)
            reply = self.on_both(lambda front: front.forget(project.path(name)))
            if reply.guards == {"rewrites"}:  # about a file that changed before, which a run must settle
                assert not there >= now.parts.keys() - now.gone, reply
            elif not self.could_not_reread(reply):
                assert reply.status == 0, reply
                self.record(after.settled())

    @precondition(lambda self: len(self.moments) > 1)
    @rule(pick=PICKS)
    def roll_back(self, pick):
        numbers, expected = self.moments[pick % (len(self.moments) - 1)]
        if np.not_equal(numbers, self.numbers).all():
            for front, number in zip(FRONTS, numbers, strict=True):
                succeed("rollback", front.store, number)
            self.record(expected)
            self.rollbacks = self.numbers

    @rule(keep=st.integers(1, 4))
    def prune(self, keep):
        for front in FRONTS:
            succeed("prune", front.store, "--keep-versions", keep)
        oldest = [number - keep + 1 for number in self.numbers]
        self.moments = [each for each in self.moments if np.greater_equal(each[0], oldest).all()]
        for numbers, expected in self.moments[:1]:
            for front, number in zip(FRONTS, numbers, strict=True):
                self.check(succeed("show", front.store, "--version", number), expected)
        self.record(self.now)

    @rule(day=DAYS, size=SIZES, updates=st.booleans(), kind=st.sampled_from(KINDS), at=st.integers(0, 40))
    def crash(self, day, size, updates, kind, at):
        """Each store is left at the old version or at the new one, and the same call then goes through."""
        self.catch_up()
        name = self.project.add(day, size, "landing" if updates else "input")
        named = [name] if updates else None
        outlook = Outlook(self.now, self.project, self.settings, named)
        for front, number in zip(FRONTS, self.numbers, strict=True):
            with suppress(KeyboardInterrupt), failing(kind, at):
                self.action(named)(front, accept=True)
            shown = succeed("show", front.store)
            self.check(shown, self.now if shown["version"] == number else outlook.expected())
        self.refit(named, is_level=False)

    # What the rules share

    def pick(self, names, pick):
        names = sorted(set(names) - {self.anchor})
        return names[pick % len(names)] if names else None

    def start_again(self):
        for front in FRONTS:
            shutil.rmtree(front.store, ignore_errors=True)
        self.now, self.moments, self.numbers, self.rollbacks = Expected(self.settings), [], (0, 0), None
        self.refit()

    def catch_up(self):
        if (self.now.lake, self.now.settings) != ((self.project.input, self.project.files), self.settings):
            self.refit()

    def go_on(self, then):
        if then == "update" and (self.now.lake[0], self.now.settings) == (self.project.input, self.settings):
            self.refit(list(self.project.listed), paths=[self.project.input])
        if then != "wait":
            self.refit()

    def action(self, named, paths=None):
        if named is None:
            return lambda front, **options: front.run(self.project.input, self.settings, **options)
        return lambda front, **options: front.update(paths or [*map(self.project.path, named)], **options)

    def refit(self, named=None, *, paths=None, taken_back=(), answer="add", is_copy=False, is_level=True):
        """A run, or an update of the `named` files. Each stop must have a cause, and is then answered truthfully."""
        project, action, options = self.project, self.action(named, paths), {}
        outlook = Outlook(self.now, project, self.settings, named, taken_back)
        is_rollback = self.numbers == self.rollbacks
        if not is_level:
            options["accept"] = True
        while (reply := self.on_both(lambda front: action(front, **options), is_level)).status:
            if named and self.could_not_reread(reply):
                return self.refit()
            assert reply.status == 3, reply
            if "forgotten" in reply.guards:
                assert outlook.returning or outlook.may_return, reply
                if outlook.returning:
                    self.take_out_forgotten_rows(outlook)
                    return self.refit()
            if reply.guards & DOUBTS:
                assert outlook.may_ask or is_copy or "rewrites" not in reply.guards, reply
                assert "answer" not in options, reply
                is_denied, is_repeat = "forgotten" in reply.guards, outlook.repeated or is_copy
                if is_repeat and (outlook.swapped or is_denied):  # no one answer is true of both
                    return self.start_again()
                options["answer"] = "replace" if is_repeat else "add" if is_denied else answer
            else:
                has_lost = not outlook.expected(options.get("answer")).weights().keys() >= self.now.weights().keys()
                assert reply.guards <= {*["rollback"] * is_rollback, *["max_shrink"] * has_lost}, reply
                assert "accept" not in options, reply
                options["accept"] = True

        if outlook.returning:  # a copy of a forgotten file may stay out without a question
            forgotten = frozenset().union(*(each.ids for each in outlook.plain.forgotten))
            assert all(each.ids <= forgotten for each in outlook.returning), "forgotten rows came back"
            self.now = replace(self.now, forgotten=self.now.forgotten.union(outlook.returning))
            outlook = Outlook(self.now, project, self.settings, named, taken_back)
        self.record(outlook.expected(options.get("answer")))
        assert not is_rollback or "accept" in options or self.numbers == self.rollbacks, "a rollback was undone"
        return None

    def take_out_forgotten_rows(self, outlook):
        forgotten = frozenset().union(*(each.ids for each in outlook.plain.forgotten))
        for content in outlook.returning:
            self.project.delete(*self.project.names_of(content))
            if len(others := content.ids - forgotten) > 1:
                self.project.put(self.project.new_name(content.day), others)

    def could_not_reread(self, reply):
        """Only a run drops vanished files that have no summary of their own, so others may have to refuse."""
        unreadable = [part for part, name in self.now.parts.items() if self.project.files.get(name) is not part]
        is_foreseen = "vanished or changed" in reply.error and not all(map(self.now.lasts, unreadable))
        return reply.status == 1 and is_foreseen

    def on_both(self, action, is_level=True):
        """The fronts agree, and one that does not go through has changed nothing. After a crash they read unevenly."""
        replies = []
        for front in FRONTS:
            before = contents(f"{front.store}/log"), set(Path(front.store).glob("versions/*"))
            self.opened.clear()
            replies.append(reply := action(front))
            reply.opened = frozenset(name for name in self.opened if not name.startswith(f"../{front.store}/"))
            if reply.status:
                assert (contents(f"{front.store}/log"), set(Path(front.store).glob("versions/*"))) == before, reply

        ours, theirs = replies
        # `partial_fit` raises its doubts before `save` can raise the rest.
        guards = ours.guards & DOUBTS or ours.guards, theirs.guards & DOUBTS or theirs.guards
        assert (ours.status, guards[0]) == (theirs.status, guards[1]), replies
        if is_level and not ours.status:
            assert theirs.files in (None, ours.files), replies
            if not any(each["output__scores"] for each in (self.settings, self.now.settings)):  # `save` writes none
                assert ours.opened == theirs.opened, replies
        return ours

    def record(self, expected):
        shown = [succeed("show", front.store) for front in FRONTS]
        for outcome in shown:
            self.check(outcome, expected)
        assert shown[0]["method"] == shown[1]["method"]
        np.testing.assert_allclose(shown[0].variances, shown[1].variances, atol=1e-8 * shown[0].variances[0])
        self.now, self.numbers = expected, tuple(outcome["version"] for outcome in shown)
        # A rollback restores a version as it was first published.
        if all(np.not_equal(numbers, self.numbers).all() for numbers, _ in self.moments):
            self.moments.append((self.numbers, expected))

    def check(self, outcome, expected):
        weights = expected.weights()
        model = {name: expected.settings.get(f"model__{name}", name == "center") for name in ("center", "scale")}
        rows = [self.project.rows[sorted(part.ids)] for part in weights]
        assert outcome["rows"] == sum(map(len, rows)), {expected.parts[part]: len(part.ids) for part in weights}
        assert_weighted(outcome, rows, list(weights.values()), **model)
        if outcome["paths"]["scores"] and outcome["rows"] > outcome["rows_unscored"]:
            ids = outcome.table("scores")["id"].to_pylist()
            assert len(ids) + outcome["rows_unscored"] == outcome["rows"]
            assert all(ids.count(each) <= sum(each in part.ids for part in weights) for each in ids)


@pytest.mark.parametrize(("mode", "shares_summaries"), [("mirror", False), ("mirror", True), ("append", False)])
def test_both_fronts_always_hold_the_right_rows_once_or_stop(mode, shares_summaries, opened, monkeypatch):
    if shares_summaries:  # as the files of a folder do when there are many
        monkeypatch.setattr(batches, "FEW_FILES", 0)
    effort = settings(
        max_examples=int(os.environ.get("STREAMPCA_HISTORIES", 4)),
        stateful_step_count=15,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: History(mode, opened), settings=effort)


@pytest.fixture
def begin(opened):
    """A chosen history, whose lake has two files in day 1 and one in day 2. A rule picks by a file's place in order."""

    def begin(mode, is_large=False):
        history = History(mode, opened)
        history.first_fit(is_partitioned=True, is_large=is_large, files=[(1, 4), (1, 4), (2, 7)])
        return history

    return begin


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize("mode", ["mirror", "append"])
def test_a_history_of_every_kind_of_step_holds_the_right_rows_once(begin, mode, is_large):
    history = begin(mode, is_large)
    history.add(day=3, sizes=[4, 20], then="run")
    history.rename(pick=0, then="wait")
    history.link(pick=1, then="run")
    history.update_with_a_new_file(day=2, size=4)
    history.forget(pick=1)
    history.roll_back(pick=3)
    history.move_the_project(how="download", then="run")
    history.compact(pick=0, pieces=2, new_rows=3, is_caught=False, then="update")
    history.rewrite(pick=0, size=4, extends=True, answer="replace", by_update=True)
    history.change_a_setting(setting=("refit__half_life", {"by": "day", "after": 1.5}))
    history.copy_within_the_input(pick=2, how=shutil.copy2, keeps_original=False)
    history.update_with_a_copy_or_a_link(pick=3, how=os.symlink)
    history.crash(day=1, size=4, updates=False, kind="crash", at=12)
    history.prune(keep=1)
    history.delete(pick=0, is_refilled=True)
    history.move_the_input(how="rename")
    history.update_with_a_known_file(pick=0)


def test_both_fronts_remember_a_rename_that_changed_no_row(begin):
    begin("mirror").rename(pick=0, then="update")


def test_both_fronts_keep_an_added_file_until_the_window_reaches_it(begin):
    history = begin("mirror")
    history.change_a_setting(setting=("refit__window", {"by": "day", "last": 1}))
    history.update_with_a_new_file(day=1, size=4)
    history.change_a_setting(setting=("refit__window", None))


def test_both_fronts_ask_about_a_rewritten_file_of_a_krylov_model(begin):
    history = begin("mirror")
    history.change_a_setting(setting=("model__method", "krylov"))
    history.rewrite(pick=0, size=4, extends=False, answer="replace", by_update=True)


def test_a_link_is_still_known_after_the_project_was_copied(begin):
    history = begin("append")
    history.move_the_project(how="copy", then="wait")
    history.update_with_a_copy_or_a_link(pick=0, how=os.link)


def test_forgetting_one_file_does_not_leave_another_counted_twice(begin):
    history = begin("append")
    history.copy_within_the_input(pick=0, how=shutil.copyfile, keeps_original=True)
    history.rename(pick=0, then="run")
    history.roll_back(pick=1)  # to where the copy counted too
    history.forget(pick=1)
    history.catch_up()


def test_old_rows_that_share_a_summary_cannot_be_kept_beside_their_rewrite(monkeypatch):
    monkeypatch.setattr(batches, "FEW_FILES", 0)
    lake = Lake()
    lake.put("a")
    lake.put("b")
    lake.run()
    assert "no summary of their own" in refuse("update", STORE, lake.put("b"), "--set=refit.rewrites=add")
    lake.run().assert_is_pca_of(lake.rows())


@pytest.mark.parametrize(
    "update",
    [lambda: succeed("update", STORE, "data"), lambda: streampca.load(STORE).partial_fit("data").save(STORE)],
    ids=["command", "Python"],
)
def test_an_answer_to_one_run_does_not_answer_the_next_update(update):
    lake = Lake(refit__mode="append")
    lake.put("a")
    lake.put("b")
    lake.run()
    lake.compact(["a", "b"], "both")
    lake.run(refit__rewrites="replace")
    consumed = lake.delete("both")
    lake.put("next", 20)
    update()
    succeed("show", STORE).assert_is_pca_of(np.vstack([consumed, lake.rows()]))
