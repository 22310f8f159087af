"""Planted secrets, places that fail while they hold those secrets, and a search of all output."""

import base64
import contextlib
import io
import logging
import pickle
import re
import threading
import traceback
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from fsspec import AbstractFileSystem

from awkzarr._core import secrets

# Each secret starts and ends with a mark, so that a part of it is found too.
PASSWORD, TOKEN, KEY, SIGNATURE = "Zq7x%2Fp%40ss-Zq7x", "Zq7xt0ken%2BZq7x", "Zq7xkey0Zq7x", "Zq7xs"
USER = f"ann:{PASSWORD}"
_BASIC = base64.b64encode(unquote(USER).encode()).decode()
_SECRET = re.compile(f"zq7x|{_BASIC[8:20]}", re.I)


def planted(url):
    return url.replace("://", f"://{USER}@", 1) + f"?token={TOKEN}"


def assert_clean(text):
    assert not [line for line in text.splitlines() if _SECRET.search(line)], text


def all_of(error):
    """What a traceback, a logger or a debugger's first look shows of an error and its relatives."""
    texts, waiting, seen = ["".join(traceback.format_exception(error))], [error], set()
    while waiting:
        if (one := waiting.pop()) is not None and id(one) not in seen:
            seen.add(id(one))
            texts += [str(one), repr(one), repr(one.args), repr(vars(one))]
            texts += [repr(getattr(one, name, "")) for name in ("filename", "filename2")]
            waiting += [one.__cause__, one.__context__, *getattr(one, "exceptions", ())]
    return "\n".join(texts)


def shown(value):
    html = value._repr_html_() if hasattr(value, "_repr_html_") else ""
    return f"{value}\n{value!r}\n{html}"


def attempt(call, *args, **kwargs):
    """The result of a call, or its error. Fails if either, or any output, has a secret."""
    output = io.StringIO()
    log = logging.StreamHandler(output)
    logging.root.addHandler(log)
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            result = call(*args, **kwargs)
        except Exception as error:
            result = error
        finally:
            logging.root.removeHandler(log)
    if isinstance(result, Exception):
        print(all_of(result), file=output)
        if type(result).__module__.partition(".")[0] in ("builtins", "awkzarr"):
            # Not `pickle.dumps(result)`, which Dask changes to take all causes along.
            kind, *state = result.__reduce__()
            assert kind is type(result)
            pickle.dumps(state)
    elif type(result).__module__.startswith(("awkzarr", "dask", "builtins")):
        print(shown(result), file=output)
    assert_clean("\n".join([output.getvalue(), *(str(one.message) for one in caught)]))
    assert not [one for one in caught if one.filename == secrets.__file__]
    return result


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, fault = urlsplit(self.path).path, self.server.fault
        data, status, headers = self.server.objects.get(path[1:]), 200, {}
        # Real servers repeat parts of a request that they refuse.
        echo = f"{self.path} {self.headers.get('Authorization')} {self.headers.get('X-Api-Key')}"
        if fault == "garbage":
            self.wfile.write(f"{echo}\r\n\r\n".encode())
            return
        if isinstance(fault, int):
            echo = echo.replace("&", "&amp;")
            status, data = (
                fault,
                f"<Error><Code>No</Code><Message>{echo}</Message></Error>".encode(),
            )
        elif fault in ("loop", "bad redirect"):
            start = "" if fault == "loop" else "http://127.0.0.1:port"
            status, data, headers = 302, b"", {"Location": f"{start}{path}?sig={SIGNATURE}"}
        elif data is None:
            status, data = 404, b""
        elif fault == "damage":
            data = data[::-1]
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves `objects` on loopback, unless `fault` is a status or one of the handler's faults."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.fault = {}, None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client that has seen enough hangs up."""


class Talkative(AbstractFileSystem):
    """A library that can write too. After `allowed` requests it fails, and tells all it knows."""

    protocol = "talkative"
    objects: ClassVar = {}
    allowed = 0

    @classmethod
    def _strip_protocol(cls, path):
        return urlsplit(path).path.strip("/") if "://" in path else path.strip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"url": url}

    def _request(self):
        Talkative.allowed -= 1
        if Talkative.allowed < 0:
            url = self.storage_options["url"]
            first = OSError(5, f"Basic {_BASIC} is wrong", url)
            first.add_note(f"The password was {unquote(PASSWORD)}.")
            group = ExceptionGroup(f"all tries of {url}", [first, KeyError(self.storage_options)])
            raise RuntimeError(f"{self.storage_options} failed") from group

    def cat_file(self, path, start=None, end=None):
        self._request()
        if path not in self.objects:
            raise FileNotFoundError(path)
        return self.objects[path][start:end]

    def pipe_file(self, path, value, mode="overwrite"):
        self._request()
        if mode == "create" and path in self.objects:
            raise FileExistsError(path)
        self.objects[path] = value

    def rm_file(self, path):
        self._request()
        self.objects.pop(path, None)

    def ls(self, path, detail=True):
        self._request()
        found, start = {}, f"{path.rstrip('/')}/".lstrip("/")
        for key, data in list(self.objects.items()):
            if key.startswith(start):
                name = start + key.removeprefix(start).partition("/")[0]
                kind = "file" if name == key else "directory"
                found[name] = {"name": name, "size": len(data), "type": kind}
        return list(found.values() if detail else found)
