"""Real object stores, each a process on loopback that calls no other host."""

import base64
import http.client
import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

HOST, REGION, KEY, SECRET = "127.0.0.1", "us-east-1", "dummy-key", "dummy-secret"
ACCOUNT, ACCOUNT_KEY = "dummyaccount", base64.b64encode(SECRET.encode()).decode()
_STARTS, _SECONDS_TO_START = 3, 120


def signed(method, url, body=b"", headers=None):
    """The headers with which an S3 server accepts a request."""
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    request = AWSRequest(method, url, headers, body)
    S3SigV4Auth(Credentials(KEY, SECRET), "s3", REGION).add_auth(request)
    return dict(request.headers)


def send(method, url, body=b"", headers=None):
    """The status, headers and body of the answer. No proxy is used, and no redirect followed."""
    host = urlsplit(url).netloc
    connection = http.client.HTTPConnection(host, timeout=60)
    try:
        connection.request(method, url.partition(host)[2], body, headers or {})
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()
    finally:
        connection.close()


def call_s3(method, url, body=b""):
    status, _, answer = send(method, url, body, signed(method, url, body))
    if status >= 300:
        raise OSError(f"{method} {url}: {status} {answer!r}")
    return answer


def new_bucket(url):
    call_s3("PUT", f"{url}/{(bucket := f'bucket-{uuid.uuid4().hex}')}")
    return bucket


def allow_anybody(url, bucket, *actions):
    """Give requests without keys some rights, such as "GetObject", and no others."""
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Resource": resources}
    rule["Action"] = [f"s3:{action}" for action in actions]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    call_s3("PUT", f"{url}/{bucket}?policy=", policy.encode())


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


@contextmanager
def _running(folder, command, is_ready, **variables):
    """Gives the URL of a server. `command(ports)` must put the server on the first port."""
    log = folder / "log"
    # No setting of the user's reaches the server.
    variables |= {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    # Another process may take a free port before the server does.
    for _ in range(_STARTS):
        ports, deadline = _free_ports(8), time.monotonic() + _SECONDS_TO_START
        url, data = f"http://{HOST}:{ports[0]}", folder / str(ports[0])
        data.mkdir()
        with log.open("ab") as output:
            process = subprocess.Popen(
                command(ports), cwd=data, env=variables, stdout=output, stderr=output
            )
        try:
            while process.poll() is None and time.monotonic() < deadline:
                if _answers(is_ready, url):
                    yield url
                    return
                time.sleep(0.05)
        finally:
            process.kill()
            process.wait()
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-2000:]}")


def _answers(is_ready, url):
    with suppress(OSError, http.client.HTTPException):
        is_ready(url)
        return True
    return False


def _takes_objects(url):
    call_s3("PUT", f"{url}/{new_bucket(url)}/object", b"1")


def minio(program, folder):
    def command(ports):
        addresses = [f"--address={HOST}:{ports[0]}", f"--console-address={HOST}:{ports[1]}"]
        return [program, "server", "--quiet", *addresses, "."]

    return _running(
        folder,
        command,
        _takes_objects,
        MINIO_ROOT_USER=KEY,
        MINIO_ROOT_PASSWORD=SECRET,
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
        MINIO_CALLHOME_ENABLE="off",
    )


@contextmanager
def seaweedfs(program, folder):
    identity = {"name": "tests", "actions": ["Admin", "Read", "Write", "List"]}
    identity["credentials"] = [{"accessKey": KEY, "secretKey": SECRET}]
    (config := folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    sockets = []

    def command(ports):
        services = ("s3", "master", "volume", "filer")
        names = [f"-{one}.port{kind}" for one in services for kind in ("", ".grpc")]
        # Version 4.18 also listens on these, and has no option for their place.
        sockets.extend(map("/tmp/seaweedfs-{}-grpc-{}.sock".format, services, ports[1::2]))
        return [
            *(program, "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *(f"{name}={port}" for name, port in zip(names, ports, strict=True)),
            *("-s3", f"-s3.config={config}", "-s3.port.iceberg=0", "-master.telemetry=false"),
            # Without this, the master waits for an election.
            "-master.peers=none",
            *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            # Each bucket takes several volumes.
            *("-volume.max=2000", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
        ]

    try:
        with _running(folder, command, _takes_objects) as url:
            yield url
    finally:
        for path in sockets:
            Path(path).unlink(missing_ok=True)


def azurite(program, folder):
    def command(ports):
        return [
            *(program, "--blobHost", HOST, "--blobPort", str(ports[0]), "--disableTelemetry"),
            *("--inMemoryPersistence", "--silent", "--skipApiVersionCheck"),
        ]

    accounts = f"{ACCOUNT}:{ACCOUNT_KEY}"
    return _running(folder, command, lambda url: send("GET", f"{url}/"), AZURITE_ACCOUNTS=accounts)
