"""Reads from a server that adds 30 ms to each request, beside Parquet and bare GETs.

Run `python -m tests.benchmarks.remote`. The server, a process of its own on loopback, answers
GET and HEAD as a static web server and a bucket both do. "Trips" is the longest chain of
requests in which each came after the one before was answered; a busy machine lengthens it.
Loopback has no limit on its rate unless `--gbits` gives one. "From disk" is the decoding alone,
which bare GETs do not do. With `--minio`, the answers come from MinIO, which must be on PATH.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import socket
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import aiohttp.web
import awkward as ak
import fsspec
import numpy as np
import obstore.store
import zarr.storage
from fsspec.asyn import get_loop, sync
from werkzeug.serving import make_server

import awkzarr
from awkzarr._core.storage.event_loop import MAX_REQUESTS
from tests.benchmarks.workloads import WORKLOADS
from tests.support import programs
from tests.support.servers import forwarding_to

DELAY = 0.03
BUCKET = "bucket"


def serve(listener, folder, gbits):
    seen = {"requests": 0, "bytes": 0, "trips": 0, "paths": []}
    files, line = {}, {"free at": 0.0}

    async def report(request):
        answer = aiohttp.web.json_response(seen)
        seen.update(requests=0, bytes=0, trips=0, paths=[])
        return answer

    async def answer(request):
        name, trip = request.match_info["name"], seen["trips"] + 1
        await asyncio.sleep(DELAY)
        seen["requests"] += 1
        seen["trips"] = max(seen["trips"], trip)
        if name not in files:
            if not Path(folder, name).is_file():
                return aiohttp.web.Response(status=404)
            files[name] = memoryview(Path(folder, name).read_bytes())
        data, status = files[name], 200
        headers = {"ETag": '"0"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if "Range" in request.headers:
            start, stop, _ = request.http_range.indices(len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = data[start:stop], 206
        if request.method == "GET":
            seen["bytes"] += len(data)
            seen["paths"].append(name)
            if gbits:
                now = time.monotonic()
                line["free at"] = max(line["free at"], now) + len(data) * 8e-9 / gbits
                await asyncio.sleep(line["free at"] - now)
        return aiohttp.web.Response(body=data, status=status, headers=headers)

    app = aiohttp.web.Application()
    app.router.add_get("/report", report)
    app.router.add_get(f"/{BUCKET}/{{name:.*}}", answer)
    aiohttp.web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


def serve_minio(url, listener, folder, gbits):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    seen = {"requests": 0, "bytes": 0, "trips": 0, "paths": []}
    minio, known = forwarding_to(url), set()
    programs.call_s3("PUT", f"{url}/{BUCKET}")
    programs.allow_anybody(url, BUCKET, "GetObject")

    def app(environ, start):
        if environ["PATH_INFO"] == "/report":
            answer = json.dumps(seen).encode()
            seen.update(requests=0, bytes=0, trips=0, paths=[])
            for path in {path for path in Path(folder).rglob("*") if path.is_file()} - known:
                known.add(path)
                key = f"/{BUCKET}/{path.relative_to(folder)}"
                programs.call_s3("PUT", url + key, path.read_bytes())
            start("200 OK", [])
            return [answer]
        trip = seen["trips"] + 1
        time.sleep(DELAY)
        body = minio(environ, start)
        seen.update(requests=seen["requests"] + 1, trips=max(seen["trips"], trip))
        if environ["REQUEST_METHOD"] == "GET":
            seen["bytes"] += sum(map(len, body))
            seen["paths"].append(environ["PATH_INFO"].removeprefix(f"/{BUCKET}/"))
        return body

    make_server("127.0.0.1", 0, app, threaded=True, fd=listener.fileno()).serve_forever()


class Route:
    """One client library's way to the server."""

    def __init__(self, client, endpoint):
        self.client, self.endpoint = client, endpoint
        self.base, self.options = f"{endpoint}/{BUCKET}", {}
        if client != "http":
            self.base = f"s3://{BUCKET}"
            self.options = {
                "endpoint_url": endpoint,
                "key": programs.KEY,
                "secret": programs.SECRET,
                "client_kwargs": {"region_name": "us-east-1"},
                "config_kwargs": {"max_pool_connections": MAX_REQUESTS},
            }
        self.fs = fsspec.url_to_fs(self.base, **self.options)[0]
        self.objects = obstore.store.S3Store(
            BUCKET,
            endpoint=endpoint,
            region="us-east-1",
            access_key_id=programs.KEY,
            secret_access_key=programs.SECRET,
            client_options={"allow_http": True},
        )

    def open(self, name):
        if self.client == "obstore":
            return awkzarr.open(zarr.storage.ObjectStore(self.objects), path=name)
        return awkzarr.open(f"{self.base}/{name}", storage_options=self.options)

    def parquet(self, name, **options):
        return ak.from_parquet(f"{self.base}/{name}", storage_options=self.options, **options)

    def bare(self, paths):
        """GET whole objects, all at once, and do nothing with them."""

        async def get(path, slots):
            async with slots:
                if self.client == "obstore":
                    return await (await self.objects.get_async(path)).bytes_async()
                # With a start, s3fs does not ask for the size first.
                start = 0 if self.client == "s3fs" else None
                return await self.fs._cat_file(f"{self.base}/{path}", start=start)

        async def get_all():
            slots = asyncio.Semaphore(MAX_REQUESTS)
            return await asyncio.gather(*(get(path, slots) for path in paths))

        return sync(get_loop(), get_all)

    def report(self):
        with urllib.request.urlopen(f"{self.endpoint}/report") as response:
            return json.load(response)

    def measure(self, prepare, repeats):
        """The fastest run of the call that `prepare` gives, and what the server saw of it."""
        runs = []
        for _ in range(repeats):
            call = prepare()
            self.report()
            start, work = time.perf_counter(), time.process_time()
            call()
            spent = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - work}
            runs.append(spent | self.report())
        return min(runs, key=lambda run: run["seconds"])


def compare(route, folder, name, column, length, repeats):
    rows = np.random.default_rng(0).choice(length, 256, replace=False)
    opened, parquet = partial(route.open, f"{name}.zarr"), partial(route.parquet, f"{name}.parquet")
    measure = partial(route.measure, repeats=repeats)
    # Each read has a Dataset of its own, which has cached nothing.
    runs = {
        "open": measure(lambda: opened),
        "then a column": measure(lambda: partial(opened().read, columns=column)),
        "then 256 rows": measure(lambda: partial(opened().read, rows=rows)),
        "then all": measure(lambda: opened().read),
    }
    paths = sorted(set(runs["then all"]["paths"]))
    runs["bare GETs"] = measure(lambda: partial(route.bare, paths))
    runs["open and all"] = measure(lambda: lambda: opened().read())
    runs["all, from disk"] = measure(lambda: awkzarr.open(f"{folder}/{name}.zarr").read)
    if route.client != "obstore":
        runs["Parquet, a column"] = measure(lambda: partial(parquet, columns=column))
        runs["Parquet, all"] = measure(lambda: parquet)
    for label, run in runs.items():
        print(
            f"{name:8} {route.client:8} {label:18} {run['trips']:5} {run['requests']:8}"
            f" {run['bytes'] / 1e6:8.2f} {run['seconds'] * 1e3:7.0f} {run['cpu'] * 1e3:7.0f}"
            f" {run['seconds'] / runs['bare GETs']['seconds']:7.2f}",
            flush=True,
        )
    return {
        "opening, in trips": (runs["open"]["trips"], 3),
        "a column, in trips": (runs["then a column"]["trips"], 10),
        "256 rows, in trips": (runs["then 256 rows"]["trips"], 10),
        "all, over bare GETs": (runs["then all"]["seconds"] / runs["bare GETs"]["seconds"], 1.5),
    }


def main():
    clients = ["http", "s3fs", "obstore"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["events", "records"])
    parser.add_argument("--clients", nargs="+", choices=clients, default=clients)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--gbits", type=float, help="the line's rate, in Gbit/s")
    parser.add_argument("--minio", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    results = []
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        context = multiprocessing.get_context("spawn")
        target = serve
        if arguments.minio:
            data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            target = partial(serve_minio, stack.enter_context(programs.minio("minio", data)))
        server = context.Process(target=target, args=(port, folder, arguments.gbits), daemon=True)
        server.start()
        endpoint = f"http://127.0.0.1:{port.getsockname()[1]}"
        print(" " * 36, "trips requests       MB      ms  CPU ms  / bare")
        try:
            for name in arguments.workloads:
                make, column = WORKLOADS[name]
                array = make(arguments.scale)
                ak.to_zarr(array, f"{folder}/{name}.zarr", progress=False)
                ak.to_parquet(array, f"{folder}/{name}.parquet")
                for client in arguments.clients:
                    route = Route(client, endpoint)
                    found = compare(route, folder, name, column, len(array), arguments.repeats)
                    results += [(name, client, what, *one) for what, one in found.items()]
        finally:
            server.terminate()
    missed = [one for one in results if one[3] > one[4]]
    print(f"\n{len(results) - len(missed)} of {len(results)} targets are met.")
    for name, client, what, value, most in missed:
        print(f"Missed: {name} through {client}: {what}: {value:.3g}, for at most {most}")


if __name__ == "__main__":
    main()
