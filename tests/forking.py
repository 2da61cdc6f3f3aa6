"""Real processes for the price of a fork: a server imports streampca once, and each command is a child of it."""

import gc
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager
from itertools import count

from streampca.cli import main
from streampca.fs.disk import Disk
from tests.support import ROOT, Outcome, succeed, write


class Forker(AbstractContextManager):
    def __init__(self, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.server = subprocess.Popen([sys.executable, "-m", __name__, folder], cwd=ROOT, **pipes)

    def __exit__(self, *_):
        self.server.communicate(timeout=60)

    def run(self, *commands, kill_after=120.0, signal_at=None):
        """Starts them all at once. `signal_at` is (signal, part, n): sent at the nth write of a path with that part."""
        request = {"folder": os.getcwd(), "commands": commands, "kill_after": kill_after, "signal_at": signal_at}
        print(json.dumps(request), file=self.server.stdin, flush=True)
        return [Outcome(*each) for each in json.loads(self.server.stdout.readline())]


def _serve(folder, commands, kill_after, signal_at):
    os.chdir(folder)
    ended, running = os.pipe()  # the children hold it open for as long as they live
    children = [_start(command, signal_at) for command in commands]
    os.close(running)
    if not select.select([ended], [], [], kill_after)[0]:
        for child, _ in children:
            os.kill(child, signal.SIGKILL)
    os.close(ended)
    return [[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), *map(_text, streams)] for child, streams in children]


def _start(command, signal_at):
    streams = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
    if child := os.fork():
        return child, streams
    status = 99
    try:
        for number, stream in enumerate(streams, 1):
            os.dup2(stream.fileno(), number)
        if signal_at:
            _signal_on_writing(*signal_at)
        sys.argv[1:] = [*command, "--json"]
        main()
    except SystemExit as end:
        status = end.code or 0
    finally:
        os._exit(status)


def _signal_on_writing(number, part, occurrence):
    writing, seen = Disk.writing, count(1)

    def signalling(self, path):
        if part in path and next(seen) == occurrence:
            os.kill(os.getpid(), number)
        return writing(self, path)

    Disk.writing = signalling


def _text(stream):
    with stream:
        stream.seek(0)
        return stream.read()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    os.chdir(sys.argv[1])
    for rows in ([[1, 2], [3, 5], [4, 4]], [[0, 9], [3, 5], [7, 4], [1, 1]]):  # imports all that a refit needs
        succeed("fit", write("warm.parquet", rows), "-o", "warm", "--accept")
    gc.freeze()
    for line in sys.stdin:
        print(json.dumps(_serve(**json.loads(line))), flush=True)
