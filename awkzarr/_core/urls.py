"""Finds the user and the query in a URL, even where `urllib.parse` would misread or refuse it."""

import os
import re
from typing import NamedTuple

# `pathlib.Path` leaves one slash of a URL's two.
SCHEME = r"(?:[a-z][a-z0-9+.-]{1,30}://|\b(?:https?|s?ftp|s3a?|gs|az|abfss?):/)"
# A slip may put something in front, such as a space, a quote or `--flag=`.
_LINK = re.compile(rf"""(\s*["']?[^\s"']*?{SCHEME})([^/?#]*)(.*)""", re.I | re.S)
_BETWEEN_LINKS = re.compile(r"(::)(?=[a-z][a-z0-9+.-]+(?:://|::))", re.I)
_PLAIN_HOST = re.compile(r"(localhost|[^:]*\.[^:]*|\[.*\])(:\d+)?", re.I)
_MAYBE_HOST = r"@(?![^/?#@]*\.(zarr|zip)([/?#]|$))"
_SURELY_HOST = _MAYBE_HOST + r"(localhost|[\w.-]+\.[a-z]+|\d+(\.\d+){3})(:\d+)?/"
# Outside the web, "?" is also a wildcard, or a part of a name.
_BUCKET_QUERY = re.compile(r"\?(?=[^?/]*=|[\w%+-]{12,}$)")
_LOCAL = re.compile(r"\b(file|local|memory|zip)://$", re.I)
_WEB = re.compile(r"(https?|davs?):/+$", re.I)

_NAME = r"(?![\w.-]*\.(?:zarr|zip|zspy)\b)[\w.-]+"
_HOST = rf"(?:{_NAME}:\d+|localhost|{_NAME}\.[a-z]{{2,}}|\d+(?:\.\d+){{3}}|\[[\da-f:]+\](?::\d+)?)"
_USER = r"(?:[a-z]*//)?\w[^\s/\\:@]*"
# How a URL starts that has a secret and no scheme. The group is its user, with any password.
_WITHOUT_SCHEME = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"({_USER}:(?![/\\])[^\s?]*@|{_USER}:[^\s/]*@)(?:{_HOST}[/?]|{_NAME}:\d+$)",
        # A host may be one word, but "12:30@lab/a.zarr" is a folder.
        rf"({_USER}:(?![\d:.-]*@|\\)[^\s/]*@){_NAME}/",
        rf"({_USER}@|){_HOST}/[^?]*\?[\w.%-]+=",
    )
]


class Link(NamedTuple):
    """One URL of a chain, in four parts that add up to it."""

    scheme: str
    #: With its "@". The password may hold characters that should have been escaped.
    user: str
    place: str
    #: With its "?".
    query: str

    @property
    def is_ambiguous(self) -> bool:
        """Whether a library would take a part of the password for a host or a path."""
        return re.search(r"[/?#]|::", self.user) is not None


def _without_scheme(text: str) -> Link | None:
    """A text such as `me:password@host/a.zarr`, unless it starts with a folder that exists."""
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
    # In "http://ann:12/34@host/a.zarr", "ann" is no host. In "http://nas:80/a@b.zarr", "nas" is.
    if ":" in authority and (
        (re.search(_MAYBE_HOST, rest) and not _PLAIN_HOST.fullmatch(host))
        or (re.search(_SURELY_HOST, rest) and user)
    ):
        user, at, place = (authority + rest).rpartition("@")
        # If that "@" may lie in a query, then neither side of it is safe to show.
        user, place = (user + at + place, "") if re.search(r"\?.*=", user) else (user + at, place)
    mark = re.search("[?#]", place) if _WEB.search(scheme) else _BUCKET_QUERY.search(place)
    end = mark.start() if mark else len(place)
    return Link(scheme, user, place[:end], place[end:])


def links(url: str) -> list[Link]:
    """The links of a chain such as `zip::s3://b/a.zip`. Any other text is one `place`."""
    return [_link(text) for text in _BETWEEN_LINKS.split(url)]


def url_name(url: str) -> str:
    """A URL, or a chain of URLs, without users, passwords and queries. A path stays as it is."""
    return "".join(link.scheme + link.place for link in links(url))


def has_unescaped_password(url: str) -> bool:
    """Whether a password holds "/", "?", "#" or "::", so that no library can parse the URL."""
    return any(
        link.is_ambiguous and re.match(r"(?!arn:)[^:/?#]*:(?!\d+[/?#])[^@]*([/?#]|::)", link.user)
        for link in links(url)
    )
