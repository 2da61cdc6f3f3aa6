"""As much of Google Cloud Storage's JSON API as gcsfs needs here, on the loopback interface."""

import base64
import hashlib
import json
import re
from itertools import count
from urllib.parse import quote

from werkzeug import Response

_ROUTE = re.compile(r"(?:/download|/upload)?/storage/v1/b/lake(?P<objects>/o)?(?:/(?P<key>.+))?")


class FakeGcs:
    """One bucket, gs://lake. Only names that start with `reach` are allowed."""

    def __init__(self):
        self.objects, self.generations, self.reach = {}, count(1_700_000_000_000_000), ""

    def put(self, key, content, is_composite=False):
        md5 = {} if is_composite else {"md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode()}
        generation = str(next(self.generations))
        self.objects[key] = content, {"generation": generation, "metageneration": "1", **md5}

    def change_metadata(self, key):
        fields = self.objects[key][1]
        fields["metageneration"] = str(int(fields["metageneration"]) + 1)

    def resource(self, key):
        content, fields = self.objects[key]
        etag = base64.b64encode(f"{fields['generation']}/{fields['metageneration']}".encode()).decode()
        updated = "2024-01-01T00:00:00.000Z"
        return {"bucket": "lake", "name": key, "size": str(len(content)), "etag": etag, "updated": updated, **fields}

    def __call__(self, request):
        route = _ROUTE.fullmatch(request.path)
        key, prefix = route["key"], request.args.get("prefix", "")
        kind, content = request.args.get("uploadType"), request.get_data()
        if kind == "multipart":
            _, head, body, _ = content.split(f"--{request.mimetype_params['boundary']}".encode())
            key, content = json.loads(head.partition(b"\n\n")[2])["name"], body.partition(b"\n\n")[2][:-1]
        elif kind == "resumable":
            key = json.loads(content)["name"]
        if not (key or prefix).startswith(self.reach):
            return _json({"error": {"code": 403, "message": "The caller does not have access."}}, 403)
        if kind == "resumable":  # it must then come in one piece
            return Response(headers={"Location": f"{request.base_url}/{quote(key, safe='')}?uploadType=piece"})
        if kind:
            if request.args.get("ifGenerationMatch") == "0" and key in self.objects:
                return _json({"error": {"code": 412, "message": "A precondition did not hold."}}, 412)
            self.put(key, content)
            return _json(self.resource(key))
        if not key:
            return _json(self._list(prefix, request.args.get("delimiter")) if route["objects"] else {"name": "lake"})
        return self._on_object(request, *key.partition("/rewriteTo/b/lake/o/")[::2])

    def _on_object(self, request, key, copy):
        if key not in self.objects:
            return _json({"error": {"code": 404, "message": "No such object."}}, 404)
        content = self.objects[key][0]
        if copy:
            self.put(copy, content)
            return _json({"done": True})
        if request.method == "DELETE":
            del self.objects[key]
            return Response(status=204)
        if request.args.get("alt") == "media":
            return Response(content).make_conditional(request, accept_ranges=True, complete_length=len(content))
        return _json(self.resource(key))

    def _list(self, prefix, delimiter):
        keys = [key for key in sorted(self.objects) if key.startswith(prefix)]
        deeper = [key for key in keys if delimiter and "/" in key[len(prefix) :]]
        folders = {key[: key.index("/", len(prefix)) + 1] for key in deeper}
        items = [self.resource(key) for key in keys if key not in deeper]
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


def _json(document, status=200):
    return Response(json.dumps(document), status, mimetype="application/json")
