"""What is peculiar to Azure, on Azurite. A proxy adds the refusals that only the real service makes."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pytest
from azure.storage.blob import ContainerClient

from streampca.fs import remote
from streampca.fs.storage import Storage
from tests.fs.test_gcs import MANY
from tests.fs.test_s3 import assert_is_pca_of
from tests.lake import counts
from tests.oracle import B
from tests.real_servers import CONFIG, azure_options, configure
from tests.support import refuse, succeed


@pytest.fixture
def blobs(azurite):
    with ContainerClient.from_connection_string(azurite.options["connection_string"], azurite.name) as client:
        yield client


@contextmanager
def refusing(port, refusal):
    """refusal(method, name) gives a status and a code, or None. Yields the options, and the names refused."""
    refused = []

    class Proxy(BaseHTTPRequestHandler):  # werkzeug drops headers with an underscore, which are signed too
        def answer(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            name = unquote("/".join(url.path.split("/")[3:])) or dict(parse_qsl(url.query)).get("prefix", "")
            if found := refusal(self.command, name):
                refused.append(name)
                return self.reply(found[0], [("x-ms-error-code", found[1])], b"")
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(self.command, self.path, body or None, dict(self.headers))
                response = connection.getresponse()
                return self.reply(response.status, response.getheaders(), response.read())

        def reply(self, status, headers, body):
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("transfer-encoding", "connection", "keep-alive"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        configure("az", options := azure_options(proxy.server_port))
        try:
            yield options, refused
        finally:
            proxy.shutdown()


def test_credentials_that_reach_only_a_prefix(azurite, azurite_port):
    azurite.write("org/team/data/a.parquet", B)
    team = f"{azurite.url}/org/team"

    def beyond(_, name):
        return not name.startswith("org/team/") and (403, "AuthorizationPermissionMismatch")

    with refusing(azurite_port, beyond) as (_, refused):
        assert_is_pca_of(azurite, succeed("fit", f"{team}/data", "-o", f"{team}/store", *CONFIG), B)
        assert refused
        assert "Check the credentials" in refuse("fit", f"{azurite.url}/org/other", "-o", "store", *CONFIG)


@pytest.mark.parametrize("place", ["/summaries/", "/log/"])
def test_a_forbidden_write_is_not_tried_again(azurite, azurite_port, place):
    azurite.write("data/a.parquet", B)

    def forbidden(method, name):
        return method == "PUT" and place in name and (403, "AuthorizationPermissionMismatch")

    with refusing(azurite_port, forbidden) as (_, refused):
        assert "Check the credentials" in refuse("fit", f"{azurite.url}/data", "-o", f"{azurite.url}/store", *CONFIG)
    assert len(refused) == 1


def test_real_folders_are_removed_from_the_deepest(azurite, azurite_port, blobs):
    """ADLS Gen2 shows a folder as an empty blob with this metadata, and deletes only one that is empty."""
    for folder in ("v", "v/a", "v/a/b", "v/hollow", "empty", "spent", "spent/x", "used"):
        blobs.upload_blob(folder, b"", metadata={"hdi_isfolder": "true"})
    for name in ("v/a/b/f", "v/f", "v2", "used/f", "file", "kept"):
        blobs.upload_blob(name, b"x")

    def not_empty(method, name):
        is_refused = method == "DELETE" and any(blobs.list_blob_names(name_starts_with=f"{name}/"))
        return is_refused and (409, "DirectoryIsNotEmpty")

    with refusing(azurite_port, not_empty) as (options, _):
        system = Storage({"az": options}).at(azurite.url)
        system.remove(f"{azurite.url}/{name}" for name in ("v", "empty", "file", "absent"))
        system.remove_if_empty(f"{azurite.url}/{name}" for name in ("spent", "spent/x", "used", "kept", "absent"))
    assert list(blobs.list_blob_names()) == ["kept", "used", "used/f", "v2"]


def test_new_metadata_is_no_change_even_to_a_store_that_recorded_etags(azurite, blobs, monkeypatch):
    fit, blob = ["fit", f"{azurite.url}/data", "-o", "store", *CONFIG], blobs.get_blob_client("data/a.parquet")
    azurite.write("data/a.parquet", MANY)
    with monkeypatch.context() as as_released:
        as_released.setattr(remote, "content_stamp_of", lambda info: "")
        succeed(*fit)
    assert succeed(*fit)["status"] == "unchanged"
    etag = blob.get_blob_properties().etag
    assert blob.set_blob_metadata({"owner": "someone"})["etag"] != etag
    assert succeed(*fit)["status"] == "unchanged"

    azurite.write("data/b.parquet", B)
    done = succeed(*fit, "--accept")
    assert counts(done) == {"added": 1, "read": 1}
    done.assert_is_pca_of(np.vstack([MANY, B]))
