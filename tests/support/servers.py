"""Servers on loopback with a log and faults on demand: for a folder, or in front of a real one."""

import logging
import re
import select
import threading
import uuid
from collections import namedtuple
from contextlib import contextmanager
from datetime import timedelta
from http import HTTPStatus
from pathlib import Path

import awkward as ak
import numpy as np
import obstore.store
import zarr.storage
from werkzeug.datastructures import EnvironHeaders
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.programs import ACCOUNT, ACCOUNT_KEY, KEY, REGION, SECRET, send, signed

Request = namedtuple("Request", "method path query range condition cache_control")
S3_CLIENTS = ["fsspec", "FsspecStore", "obstore", "wrapped FsspecStore", "wrapped obstore"]
S3_CODES = {403: "AccessDenied", 409: "ConditionalRequestConflict", 501: "NotImplemented"}


class Server:
    """`fault(request)` decides how a request is answered.

    It gives None, a status, a status and headers, "cut", "cut quietly", "stall" (half of the
    body, and then silence), "ignore the condition" or "lose the answer" (a 500, though the
    request took effect).
    """

    def __init__(self, app):
        self._app = app
        self.reset()

    def reset(self):
        self.log, self.fault = [], lambda request: None

    def __call__(self, environ, start):
        names = "REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "HTTP_RANGE"
        names += "HTTP_IF_NONE_MATCH", "HTTP_CACHE_CONTROL"
        self.log.append(request := Request(*map(environ.get, names)))
        fault, extra = self.fault(request), []
        if isinstance(fault, tuple):
            fault, extra = fault[0], list(fault[1].items())
        if fault == "ignore the condition":
            fault = None
            if environ.pop("HTTP_IF_NONE_MATCH", None):
                environ["tests.changed"] = True
        if fault == "lose the answer":
            fault = 500
            self._app(environ, lambda *head: None)
        elif isinstance(fault, int):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        if isinstance(fault, int):
            code = S3_CODES.get(fault, "Failed")
            headers = [("Content-Type", "application/xml"), *extra]
            start(f"{fault} {HTTPStatus(fault).phrase}", headers)
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            return [] if request.method == "HEAD" else [body]
        answer = []
        body = b"".join(self._app(environ, lambda *head: answer.extend(head)))
        status, headers = answer[:2]
        if fault == "cut quietly":
            headers = [one for one in headers if one[0].lower() != "content-length"]
        start(status, headers)
        if fault == "stall":
            return _until_hung_up(body[: len(body) // 2], environ["werkzeug.socket"])
        return [body[: len(body) // 2] if fault else body]

    @contextmanager
    def running(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True, request_handler=_Handler)
        server.socket.listen(512)
        self.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()


def _until_hung_up(piece, connection):
    yield piece
    select.select([connection], [], [], 30)


class _Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True


def forwarding_to(url):
    """An application that passes each request on to a real server, as the client signed it."""

    def forward(environ, start):
        method, target = environ["REQUEST_METHOD"], url + environ["RAW_URI"]
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        headers = {name: value for name, value in EnvironHeaders(environ) if name != "Expect"}
        if environ.get("tests.changed"):
            headers = signed(method, target, body)
        status, headers, body = send(method, target, body, headers)
        ours = {"connection", "date", "server", "transfer-encoding"}
        headers = [one for one in headers if one[0].lower() not in ours]
        start(f"{status} {HTTPStatus(status).phrase}", headers)
        return [body]

    return forward


class Static:
    """Serves a folder, and cannot list it. An absent file gets the status `absent`, and `page`."""

    def __init__(self):
        self.folder, self.ranges, self.absent = Path(), True, "404 Not Found"
        self.page = b""
        #: The most bytes that it sends in answer to a request for a range.
        self.cap = 1 << 62

    def __call__(self, environ, start):
        path = self.folder / environ["PATH_INFO"].lstrip("/")
        if not path.is_file():
            headers = [("Content-Type", "text/html"), ("Content-Length", str(len(self.page)))]
            start(self.absent, headers)
            return [] if environ["REQUEST_METHOD"] == "HEAD" else [self.page]
        data, status, headers = path.read_bytes(), "200 OK", []
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", environ.get("HTTP_RANGE", ""))
        if asked and self.ranges:
            first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
            last = min(last, first + self.cap - 1)
            if first >= len(data):
                start("416 Range Not Satisfiable", [("Content-Length", "0")])
                return []
            headers = [("Content-Range", f"bytes {first}-{last}/{len(data)}")]
            data, status = data[first : last + 1], "206 Partial Content"
        start(status, [*headers, ("Content-Length", str(len(data)))])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [data]


def s3_options(endpoint):
    return {
        "endpoint_url": endpoint,
        "key": KEY,
        "secret": SECRET,
        "client_kwargs": {"region_name": REGION},
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }


class Forwarding(zarr.storage.WrapperStore):
    gets = 0

    async def get(self, key, prototype, byte_range=None):
        self.gets += 1
        return await super().get(key, prototype, byte_range)


def on_s3(client, endpoint, bucket, prefix="data.zarr"):
    """The `store` and `storage_options` arguments for a place on the test server."""
    url, options = f"s3://{bucket}/{prefix}", s3_options(endpoint)
    if client == "fsspec":
        return {"store": url, "storage_options": options}
    if client.endswith("FsspecStore"):
        store = zarr.storage.FsspecStore.from_url(url, options)
    else:
        objects = obstore.store.S3Store(
            bucket,
            prefix=prefix,
            endpoint=endpoint,
            region=REGION,
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 1, "backoff": {"init_backoff": timedelta(milliseconds=1)}},
        )
        store = zarr.storage.ObjectStore(objects)
    return {"store": Forwarding(store) if client.startswith("wrapped") else store}


def azure_options(endpoint):
    settings = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint={endpoint}/{ACCOUNT}"
    return {"connection_string": f"DefaultEndpointsProtocol=http;{settings}"}


def new_container(endpoint):
    from azure.storage.blob import BlobServiceClient

    with BlobServiceClient.from_connection_string(*azure_options(endpoint).values()) as client:
        return client.create_container(f"container-{uuid.uuid4().hex}").container_name


def on_azure(client, endpoint, container, prefix="data.zarr"):
    """Like `on_s3`, for azurite."""
    url, options = f"az://{container}/{prefix}", azure_options(endpoint)
    if client == "adlfs":
        return {"store": url, "storage_options": options}
    objects = obstore.store.AzureStore(
        container,
        prefix=prefix,
        endpoint=f"{endpoint}/{ACCOUNT}",
        account_name=ACCOUNT,
        account_key=ACCOUNT_KEY,
        client_options={"allow_http": True},
    )
    return {"store": zarr.storage.ObjectStore(objects)}


def events(rows=20_000):
    """Large enough for shards of many chunks."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(4, rows)
    muons = ak.zip({"pt": rng.random(counts.sum()), "hits": rng.integers(0, 99, counts.sum())})
    return ak.zip({"met": rng.random(rows), "muons": ak.unflatten(muons, counts)}, depth_limit=1)
