"""Real Dask processes and an S3 server, all on the loopback interface."""

import io
import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from tests.support import write

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
KEY, SECRET = "AKIAONLYFORTHISTEST0", "s3cr3t/Only+For=This/Test"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


class Cluster:
    """A `dask scheduler`, and `dask worker` processes with no nanny to bring them back."""

    def __init__(self, folder, *flags):
        self.folder, self.flags, self.processes = Path(folder), flags, []
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", self.folder / "scheduler.json")

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, *self.flags]
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=os.environ | environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    @property
    def address(self):
        file = self.folder / "scheduler.json"
        until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        return json.loads(file.read_text())["address"]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def add_worker(self, **environment):
        flags = ["--nthreads", "1", "--no-nanny", "--memory-limit", "2GB", "--local-directory", self.folder]
        return self._start("worker", self.address, *flags, **environment)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@dataclass
class Request:
    method: str
    path: str
    query: str
    sent: int = 0  # bytes of the reply


class S3:
    """moto, behind a layer that records every request and can spoil some."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.moto, self.backend = create_backend_app("s3"), s3_backends["123456789012"]["aws"]
        self.requests, self.spoil = [], None
        self.lock = threading.Lock()  # moto checks a put's condition and writes in two steps; S3 does it in one
        self.server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        self.options = {
            "endpoint_url": f"http://127.0.0.1:{self.server.server_port}",
            "key": KEY,
            "secret": SECRET,
            "client_kwargs": {"region_name": "us-east-1"},
        }

    def _serve(self, environ, start_response):
        from werkzeug import Response

        request = Request(environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["QUERY_STRING"])
        environ["wsgi.input"] = io.BytesIO(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))

        def answer():
            with self.lock:
                return Response.from_app(self.moto, environ, buffered=True)

        response = (self.spoil and self.spoil(request, environ, answer)) or answer()
        request.sent = len(response.data) if request.method == "GET" else 0
        self.requests.append(request)
        return response(environ, start_response)

    @contextmanager
    def spoiling(self, spoil):
        """spoil(request, environ, answer) gives another response, or None. `answer()` lets moto act."""
        self.spoil = spoil
        try:
            yield
        finally:
            self.spoil = None


def failure(status, code, message="Spoiled"):
    from werkzeug import Response

    return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status, mimetype="text/xml")


class Bucket:
    """Tests fill and inspect it behind the server's back, so that only streampca's requests are counted."""

    def __init__(self, s3, name):
        self.s3, self.name, self.url = s3, name, f"s3://{name}"
        s3.backend.create_bucket(name, "us-east-1")

    def put(self, key, content=b""):
        self.s3.backend.put_object(self.name, key, content)

    def write(self, key, data, **options):
        self.put(key, write("upload.parquet", data, **options).read_bytes())

    def upload(self, folder):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(path.as_posix(), path.read_bytes())

    def delete(self, key):
        self.s3.backend.delete_object(self.name, key)

    def contents(self, prefix=""):
        keys = self.s3.backend.get_bucket(self.name).keys
        prefix = prefix.removeprefix(f"{self.url}/")
        return {key: keys[key].value for key in sorted(keys) if key.startswith(prefix)}

    def tables(self, prefix):
        return [pq.read_table(io.BytesIO(data)) for key, data in self.contents(prefix).items() if ".parquet" in key]


@contextmanager
def serving(answer):
    """Yields the port of a server whose responses are answer(request), made one at a time."""
    from werkzeug import Request
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    lock = threading.Lock()

    def application(request):
        with lock:
            return answer(request)

    server = make_server("127.0.0.1", 0, Request.application(application), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
