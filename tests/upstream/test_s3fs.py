import asyncio

import s3fs

from awkzarr._core.storage import library_internals
from tests.support.servers import Server, s3_options


def test_a_call_is_made_and_the_clients_are_closed(monkeypatch):
    closed = []

    def app(environ, start):
        start("200 OK", [("Content-Length", "5")])
        return []

    async def run(url):
        fs = s3fs.S3FileSystem(**s3_options(url), asynchronous=True, skip_instance_cache=True)
        response = await library_internals.call(fs, "head_object", Bucket="bucket", Key="key")
        kind = type(await fs.set_session())
        leave = kind.__aexit__
        monkeypatch.setattr(kind, "__aexit__", lambda *args: closed.append(1) or leave(*args))
        await library_internals.close_s3fs_clients(fs)
        return response["ContentLength"]

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(app).running() as server:
        assert asyncio.run(run(server.url)) == 5
    assert [one[:2] for one in server.log] == [("HEAD", "/bucket/key")]
    assert closed == [1]
