"""Keeps passwords, queries and the keys in `storage_options` out of all that users are shown.

Messages call a store by its `url_name`, so awkzarr's own texts have no secrets. Other libraries'
errors lose theirs in `hiding`, which surrounds each call into a library that was given a URL or a
key, also in lazy reads and other processes. `guard` covers the remaining case, a URL in an argument
where none belongs. Nothing is searched for until an error is raised.
"""

import base64
import copy
import functools
import inspect
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from awkzarr._core import errors

# A URL's scheme. Well-known schemes may have one slash, which is what `pathlib.Path` leaves of two.
_SCHEME = r"(?:[a-z][a-z0-9+.-]{1,30}://|\b(?:https?|s?ftp|s3a?|gs|az|abfss?):/)"
# A URL as its scheme, authority and rest. A typo may put a space, a quote or `--flag=` in front.
_LINK = re.compile(rf"""(\s*["']?[^\s"']*?{_SCHEME})([^/?#]*)(.*)""", re.I | re.S)
_BETWEEN_LINKS = re.compile(r"(::)(?=[a-z][a-z0-9+.-]+(?:://|::))", re.I)
_PLAIN_HOST = re.compile(r"(localhost|[^:]*\.[^:]*|\[.*\])(:\d+)?", re.I)
# An "@" in a path that may end a password, unlike the "@" in a name such as "a@b.zarr".
_MAYBE_HOST = r"@(?![^/?#@]*\.(zarr|zip)([/?#]|$))"
_SURELY_HOST = _MAYBE_HOST + r"(localhost|[\w.-]+\.[a-z]+|\d+(\.\d+){3})(:\d+)?/"
# The start of a query in a URL that is not a web server's, where "?" may be a wildcard too.
_BUCKET_QUERY = re.compile(r"\?(?=[^?/]*=|[\w%+-]{12,}$)")
_LOCAL = re.compile(r"\b(file|local|memory|zip)://$", re.I)
_WEB = re.compile(r"(https?|davs?):/+$", re.I)

_NAME = r"(?![\w.-]*\.(?:zarr|zip|zspy)\b)[\w.-]+"
_HOST = rf"(?:{_NAME}:\d+|localhost|{_NAME}\.[a-z]{{2,}}|\d+(?:\.\d+){{3}}|\[[\da-f:]+\](?::\d+)?)"
_USER = r"(?:[a-z]*//)?\w[^\s/\\:@]*"
# The start of a URL that has a secret and no scheme. Group 1 is the user, with any password.
_WITHOUT_SCHEME = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"({_USER}:(?![/\\])[^\s?]*@|{_USER}:[^\s/]*@)(?:{_HOST}[/?]|{_NAME}:\d+$)",
        # A host may be one word, but "12:30@lab/a.zarr" is a folder.
        rf"({_USER}:(?![\d:.-]*@|\\)[^\s/]*@){_NAME}/",
        rf"({_USER}@|){_HOST}/[^?]*\?[\w.%-]+=",
    )
]

_MASK = "***"

_SECRET_NAME = re.compile(
    r"key|secret|token|pass|pwd|credential|sas|sig(?!nature_version)|auth(?!ority)|cookie"
    r"|bearer|jwt|connection_string|headers|params",
    re.I,
)
_HARMLESS_NAME = re.compile(r"accept.*|content-.*|user-agent|.*(file|filename|path)", re.I)
# Values that are no secret despite their option's name: gcsfs's `token` may be a method or a file.
_HARMLESS_VALUE = re.compile(r"anon|browser|cache|cloud|google_default|.*\.(json|pem)")
# A secret that is shorter than this may be an ordinary word too.
_LONG = 12
# Bounds on the search for secrets: an argument may be a long list of rows, and a store may hold all
# its objects in a dict.
_MOST_MEMBERS, _DEEPEST = 200, 8

_PASSWORD_IN_TEXT = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@")
# URLs and signatures in a library's message. After a redirect, or with keys from the environment,
# they hold secrets that awkzarr was never given.
_URL_IN_TEXT = re.compile(rf"""{_SCHEME}\S*?(?=["'>)\],.:;]*(?:\s|\\[nr]|$))""", re.I)
_SIGNED_IN_TEXT = re.compile(
    r"""(\?(?=[\w.%-]+=))[^\s"']+"""
    r"""|((?:authorization|cookie|security-token|password|query)["']?: (?:Some\()?b?["'])[^"']+""",
    re.I,
)


# The parts of a URL, even where `urllib.parse` would misread or refuse it


class Link(NamedTuple):
    """One URL of a chain such as `zip::s3://b/a.zip`, cut into four texts that add up to it."""

    scheme: str
    #: The user and password, with the "@". The password may hold characters that need escaping.
    user: str
    #: The host and the path.
    place: str
    #: The query, with the "?".
    query: str

    @property
    def is_ambiguous(self) -> bool:
        """Whether a library would take a part of the password for a host or a path."""
        return re.search(r"[/?#]|::", self.user) is not None


def _without_scheme(text: str) -> Link | None:
    """Parse a URL such as `me:password@host/a.zarr`. Return None for a path or any other text."""
    if "@" not in text and "?" not in text:
        return None
    found = next(filter(None, (pattern.match(text) for pattern in _WITHOUT_SCHEME)), None)
    if not found or os.path.lexists(re.split("(?<=[^/])/(?!/)", text)[0]):
        return None
    place, mark, query = text[found.end(1) :].partition("?")
    return Link("", found[1], place, mark + query)


def lacks_scheme(text: str) -> bool:
    """Whether a text is no local path, but a URL with a password or a query and no scheme."""
    return _without_scheme(text) is not None


def _link(text: str) -> Link:
    if bare := _without_scheme(text):
        return bare
    if not (found := ":/" in text and _LINK.fullmatch(text)):
        return Link("", "", text, "")
    scheme, authority, rest = found.groups()
    user, at, host = authority.rpartition("@")
    user, place = user + at, host + rest
    if _LOCAL.search(scheme):
        return Link(scheme, user, place, "") if ":" in user else Link("", "", text, "")
    # A password may hold "/": in "http://ann:12/34@host/a.zarr", "ann:12" is not a host and a port.
    # In "http://nas:80/a@b.zarr", "nas:80" is.
    if ":" in authority and (
        (re.search(_MAYBE_HOST, rest) and not _PLAIN_HOST.fullmatch(host))
        or (re.search(_SURELY_HOST, rest) and user)
    ):
        user, at, place = (authority + rest).rpartition("@")
        # If the last "@" may lie in a query, then the text on neither side is safe to show.
        user, place = (user + at + place, "") if re.search(r"\?.*=", user) else (user + at, place)
    mark = re.search("[?#]", place) if _WEB.search(scheme) else _BUCKET_QUERY.search(place)
    end = mark.start() if mark else len(place)
    return Link(scheme, user, place[:end], place[end:])


def links(url: str) -> list[Link]:
    """Return the links of a chain of URLs. A text that is no URL becomes one link's `place`."""
    return [_link(text) for text in _BETWEEN_LINKS.split(url)]


def url_name(url: str) -> str:
    """Return a URL or a chain of URLs without users, passwords and queries, or a path as it is."""
    return "".join(link.scheme + link.place for link in links(url))


def _name_of_match(found: re.Match[str]) -> str:
    return url_name(found[0])


def without_secrets(text: str) -> str:
    """Return a text, such as the `str` of a store, with `url_name` in place of each URL."""
    return _URL_IN_TEXT.sub(_name_of_match, url_name(text))


def has_unescaped_password(url: str) -> bool:
    """Whether a password holds "/", "?", "#" or "::", so that no library can parse the URL."""
    return any(
        link.is_ambiguous and re.match(r"(?!arn:)[^:/?#]*:(?!\d+[/?#])[^@]*([/?#]|::)", link.user)
        for link in links(url)
    )


# The secrets in a library's arguments, and their removal


def _strings(value: object, secret: bool = False, depth: int = 0) -> Iterator[tuple[str, bool]]:
    """Yield the texts inside options, a file system or a store, and whether each is a secret."""
    if isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value), secret
    elif type(value) is int:
        yield str(value), secret
    elif depth < _DEEPEST:
        if secret and isinstance(value, tuple) and len(value) > 1:
            # A user and a password, as in aiohttp's BasicAuth.
            yield from ((text, True) for text in _base64(f"{value[0]}:{value[1]}"))
        for name, member in islice(_members(value, secret), _MOST_MEMBERS):
            inside = secret or _SECRET_NAME.search(name) is not None
            yield from _strings(member, inside and not _HARMLESS_NAME.fullmatch(name), depth + 1)


def _members(value: object, secret: bool) -> Iterator[tuple[str, object]]:
    """Yield the items or attributes of a value that may hold secrets, each with its name."""
    if isinstance(value, Mapping):
        yield from ((str(name), member) for name, member in value.items())
    elif isinstance(value, list | tuple):
        yield from (("", member) for member in value)
    elif secret or hasattr(value, "read_only"):
        # An object that holds credentials, a Zarr store or a `Store`.
        yield from list(getattr(value, "__dict__", {}).items())
    else:
        # The public attributes of fsspec's file systems, and of obstore's stores.
        for name in ("storage_args", "storage_options", "url", "config", "client_options"):
            with suppress(Exception):
                yield "", getattr(value, name)


def _base64(text: str) -> list[str]:
    """Return the ways in which a text may appear in a header for HTTP Basic authentication."""
    encoded = (text.encode(encoding, "replace") for encoding in ("utf-8", "latin-1"))
    return [base64.b64encode(data).decode().rstrip("=") for data in encoded]


def _values(text: str) -> Iterator[str]:
    """Yield the secret values in a query, a cookie, a connection string or `Bearer value`."""
    for pair in re.split(r"[?#&;\s]", text):
        name, equals, value = pair.partition("=")
        if len(value if equals else name) >= _LONG or (equals and _SECRET_NAME.search(name)):
            yield value if value.strip("=") else name


def _spellings(secret: str) -> str:
    """Return a regular expression that matches a text, however its characters are escaped."""

    def either(char: str) -> str:
        data = char.encode("utf-8", "replace")
        ways = {char, f"\\{char}", ascii(char)[1:-1], json.dumps(char)[1:-1], repr(data)[2:-1]}
        ways |= {quote(data, safe=""), quote(quote(data, safe="")), char.replace(" ", "+")}
        return f"(?:{'|'.join(map(re.escape, sorted(ways, key=len, reverse=True)))})"

    return "".join(char if char.isascii() and char.isalnum() else either(char) for char in secret)


def _any_of(texts: set[str], before: str = "", after: str = "") -> re.Pattern[str]:
    """Return a pattern for any spelling of any text, between two regular expressions."""
    texts = {spelling for text in texts for spelling in (text, unquote(text)) if spelling}
    choices = "|".join(map(_spellings, sorted(texts, key=len, reverse=True))) or "(?!)"
    # Ignore case: libraries put a host in lower case, and write "%2F" or "%2f".
    return re.compile(f"{before}(?:{choices}){after}", re.I)


class Secrets:
    """The secrets in some URLs, options or stores, and the means to take them out of errors.

    Pass `foreign=True` to clean the texts of other libraries: every URL then loses its query, and
    short secrets are masked too. In awkzarr's own texts, that could spoil a column's name.
    """

    def __init__(self, *sources: object, foreign: bool) -> None:
        users, queries, keys, pieces, public = set[str](), set[str](), set[str](), set[str](), ""
        # The "user:password@" of each URL without a scheme. No slash precedes these in a text.
        leading = set[str]()
        for text, secret in (one for source in sources for one in _strings(source)):
            if secret and not _HARMLESS_VALUE.fullmatch(text):
                keys |= {text, text.strip(), *_values(text)}
            for link in links(text):
                user = link.user.removesuffix("@")
                password = user.partition(":")[2]
                (users if link.scheme else leading).add(link.user)
                queries.add(link.query if link.query[1:] else "")
                keys |= {password, *_values(link.query)}
                keys |= {one for one in (user, link.query[1:]) if len(one) >= _LONG}
                if password:
                    keys |= {*_base64(unquote(user)), *_base64(unquote(password))}
                if link.is_ambiguous:
                    pieces |= set(re.split("[:/?#@]", password))
                public += link.place if link.scheme and not secret else ""
        # Do not mask a secret that is also in the store's name: the gap would give it away.
        unlike_name = {key for key in keys if key not in public}
        long = {key for key in unlike_name if len(key) >= _LONG}
        self._foreign = foreign
        self._rules = [(_any_of(users, "(?<=/)"), ""), (_any_of(leading), "")]
        self._rules += [(_any_of(queries), ""), (_any_of(long), _MASK), (_PASSWORD_IN_TEXT, "")]
        if foreign:
            words = pieces | {key for key in unlike_name - long if len(key) > 4}
            self._rules.append((_any_of(words, "(?<![a-z0-9])", "(?![a-z0-9])"), _MASK))
            self._rules.append((_any_of(keys - long, "(?<=[\"':=])", "(?=[\"'@&])"), _MASK))

    def out_of_text(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        if self._foreign:
            text = _URL_IN_TEXT.sub(_name_of_match, text)
            text = _SIGNED_IN_TEXT.sub(lambda found: (found[1] or found[2]) + _MASK, text)
        return text

    def out_of_error(self, error: BaseException) -> BaseException:
        """Take the secrets out of an error, its attributes and its causes, and return the error.

        The error is changed in place if possible. If it still shows a secret, a new error of the
        nearest harmless class is returned instead.
        """
        chain, met = [error], {id(error)}
        for one in chain:
            for earlier in (one.__cause__, one.__context__):
                if earlier is not None and id(earlier) not in met:
                    chain.append(earlier)
                    met.add(id(earlier))
        # Clean the oldest error first, since a chain of retries can be too long for recursion.
        seen: dict[int, tuple[Any, Any]] = {}
        cleaned: list[BaseException] = [self._cleaned(one, seen) for one in reversed(chain)]
        return cleaned[-1]

    def _shows(self, value: object) -> bool:
        try:
            return any(self.out_of_text(text) != text for text in (str(value), repr(value)))
        except Exception:
            # Cleaning turns URL objects into strings, which can break an error's `__str__`. Count
            # such an error as unclean, so that it is replaced.
            return isinstance(value, BaseException)

    def _cleaned(self, value: Any, seen: dict[int, tuple[Any, Any]]) -> Any:
        """Return `value`, or a copy without secrets. `seen` maps each value met to its result."""
        if id(value) in seen:
            return seen[id(value)][1]
        seen[id(value)] = value, value
        result = value
        if isinstance(value, BaseException):
            result = self._cleaned_error(value, seen)
        elif isinstance(value, list | tuple):
            items = [self._cleaned(item, seen) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                result = items if isinstance(value, list) else tuple.__new__(type(value), items)
        elif not self._shows(value):
            pass
        elif isinstance(value, Mapping):
            result = {key: self._cleaned(item, seen) for key, item in value.items()}
            result = self.out_of_text(repr(result)) if self._shows(result) else result
        elif hasattr(value, "__attrs_attrs__"):
            # Clean a copy field by field: an older aiohttp needs its RequestInfo to print an error.
            result = copy.copy(value)
            for name in (field.name for field in value.__attrs_attrs__):
                object.__setattr__(result, name, self._cleaned(getattr(value, name), seen))
        elif isinstance(value, bytes):
            result = self.out_of_text(value.decode("utf-8", "replace")).encode()
        else:
            result = self.out_of_text(str(value))
        seen[id(value)] = value, result
        return result

    def _cleaned_error(
        self, error: BaseException, seen: dict[int, tuple[Any, Any]]
    ) -> BaseException:
        message = type(error).__name__
        with suppress(Exception):
            message = self.out_of_text(str(error))
        suppressed = error.__suppress_context__
        # Built-in errors keep these attributes outside their `__dict__`.
        built_in = ("args", "filename", "filename2", "strerror", "msg", "text", "name", "object")
        for name in (*built_in, *vars(error), "__cause__", "__context__"):
            with suppress(AttributeError, TypeError):
                if (new := self._cleaned(old := getattr(error, name), seen)) is not old:
                    setattr(error, name, new)
        result = error
        if isinstance(error, BaseExceptionGroup):
            # The members and the message of a group cannot be assigned to.
            members = self._cleaned(error.exceptions, seen)
            if members is not error.exceptions or self._shows(error.message):
                result = BaseExceptionGroup(self.out_of_text(error.message), members)
        elif self._shows(error):
            result = self._stand_in(type(error), message)
        if result is not error:
            result.__cause__, result.__context__ = error.__cause__, error.__context__
            for note in getattr(error, "__notes__", ()):
                result.add_note(note)
        result.__suppress_context__ = suppressed
        return result.with_traceback(error.__traceback__)

    def _stand_in(self, kind: type[BaseException], message: str) -> BaseException:
        """Return an error of the nearest base class that takes a message and adds no secret."""
        for base in kind.__mro__:
            with suppress(Exception):
                error = base(message)
                if isinstance(error, BaseException) and (
                    base.__module__ == "builtins" or not self._shows(error)
                ):
                    return error
        return Exception(message)

    def raise_if_replaced(self, error: BaseException) -> None:
        """Clean an error that is being handled, and raise its replacement if it needs one."""
        if (result := self.out_of_error(error)) is not error:
            context = result.__context__
            try:
                raise result
            finally:
                # Raising has made the uncleaned error the context of its replacement. Undo that.
                result.__context__ = context


class hiding:
    """Takes secrets out of any error that leaves a `with` block, which calls another library.

    `sources` are what the library was given: URLs, options or stores.
    """

    __slots__ = ("_sources",)

    def __init__(self, *sources: object) -> None:
        self._sources = sources

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            Secrets(*self._sources, foreign=True).raise_if_replaced(error)


# Public functions


def urls_among(arguments: Mapping[str, object], most_of_a_list: int | None = None) -> list[str]:
    """Return the arguments of a function or a command that are URLs with a user or a query."""
    return [
        text
        for name, value in arguments.items()
        for one in (value[:most_of_a_list] if isinstance(value, list | tuple) else [value])
        if isinstance(one, str | os.PathLike)
        for text in [os.fsdecode(one)]
        # A column may be named by a URL with a query, as in RDF.
        if any(link.user or (link.query and name != "columns") for link in links(text))
    ]


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            with errors.noting_commits():
                return function(*args, **kwargs)
        except Exception as error:
            named = dict(zip(inspect.signature(function).parameters, args, strict=False)) | kwargs
            urls, options = urls_among(named, _MOST_MEMBERS), named.get("storage_options")
            if urls or options is not None:
                Secrets(*urls, options, foreign=False).raise_if_replaced(error)
            raise

    return call


def guard(package: dict[str, Any]) -> None:
    """Wrap a package's exports, so that their errors show no secret from their arguments.

    `package` is the package's `globals()`. Only the functions and classes that take
    `storage_options` are wrapped. Their errors also gain a note if the call had committed.
    """
    for name in package["__all__"]:
        exported = package[name]
        function = vars(exported).get("__init__") if isinstance(exported, type) else exported
        if not inspect.isfunction(function):
            continue
        code = function.__code__
        if "storage_options" not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            continue
        if function is exported:
            package[name] = _guarded(function)
            # pickle looks a function up by its module and its name.
            package[name].__module__ = package["__name__"]
        else:
            exported.__init__ = _guarded(function)
