"""obstore does not repeat a change whose connection was reset, as MinIO's can be."""

import socket
import socketserver
import struct
import threading
from functools import partial

import pytest

from awkzarr._core.storage import remote
from awkzarr._core.storage.location import locate
from tests.support.servers import on_s3


@pytest.mark.parametrize("change", ["create", "delete"])
def test_a_change_through_obstore_is_made_again_after_a_reset(change):
    resets = []

    class Resetting(socketserver.BaseRequestHandler):
        def handle(self):
            if self.request.recv(1 << 16).startswith(b"GET"):
                listing = b"<ListBucketResult></ListBucketResult>"
                self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + listing)
                return
            resets.append(1)
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.close()

    with socketserver.TCPServer(("127.0.0.1", 0), Resetting) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        store = locate(
            **on_s3("obstore", f"http://127.0.0.1:{server.server_address[1]}", "b")
        ).store
        create = partial(store.create, data=b"", durable=True)
        with pytest.raises(OSError, match=r"data\.zarr/x"):
            (create if change == "create" else store.delete)("x")
        server.shutdown()
    assert len(resets) >= 1 + len(remote.PAUSES)
