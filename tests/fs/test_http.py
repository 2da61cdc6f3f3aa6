"""Input from a web server."""

import threading
from contextlib import contextmanager
from pathlib import Path

from werkzeug.exceptions import NotFound
from werkzeug.serving import make_server
from werkzeug.utils import send_file

from tests.oracle import B
from tests.support import refuse, succeed, write


@contextmanager
def serving(path, ranges):
    def application(environ, start_response):
        is_file = environ["PATH_INFO"] == "/files/b.parquet"
        return (send_file(path, environ, conditional=ranges) if is_file else NotFound())(environ, start_response)

    path = Path(path).absolute()
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}/files/b.parquet"
    finally:
        server.shutdown()


def test_a_file_is_read_by_ranges_and_seen_to_change():
    with serving(write("b.parquet", B), ranges=True) as url:
        succeed("fit", url, "-o", "store").assert_is_pca_of(B)
        assert succeed("fit", url, "-o", "store")["status"] == "unchanged"
        write("b.parquet", 2 * B)
        succeed("fit", url, "-o", "store").assert_is_pca_of(2 * B)


def test_a_server_that_ignores_ranges_is_refused():
    with serving(write("b.parquet", B), ranges=False) as url:
        assert "ignores requests for a range" in refuse("fit", url, "-o", "store")
