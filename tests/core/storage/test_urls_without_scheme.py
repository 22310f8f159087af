"""A URL that lacks its scheme is no local path, and its secrets are not shown."""

import os
import traceback

import pytest

import awkzarr

PASSWORD, TOKEN = "Hunter2", "tok3n"
URLS = [
    f"me:{PASSWORD}@127.0.0.1:1/a.zarr?token={TOKEN}",
    f"me:{PASSWORD}@data.example.org/a.zarr",
    f"me:{PASSWORD}@nas/a.zarr",
    f"me:a/{PASSWORD}@localhost/a.zip",
    f"me:a@{PASSWORD}@nas:80",
    f"data.example.org/a.zarr?token={TOKEN}",
    f"me@[::1]:1/a.zarr?sv=1&sig={TOKEN}",
]


@pytest.mark.parametrize("url", URLS)
def test_the_error_suggests_a_scheme_and_nothing_is_written(cli, url):
    awkzarr.to_zarr([{"n": 1}], "in.zarr")
    texts = [
        cli.fails("verify", url),
        cli.fails("convert", url, "out.zarr"),
        cli.fails("convert", "in.zarr", url),
        cli.fails("convert", "in.zarr", url, "--to", "jsonl"),
    ]
    for call in (
        lambda: awkzarr.open(url),
        lambda: awkzarr.open(["in.zarr", url]),
        lambda: awkzarr.open(url, storage_options={"timeout": 1}),
        lambda: awkzarr.to_zarr([1], url),
    ):
        with pytest.raises(ValueError, match="https://") as caught:
            call()
        texts.append("".join(traceback.format_exception(caught.value)))
    assert all("https://" in text for text in texts)
    texts.append(cli.fails("info", "in.zarr", url, "--no-such-flag", url, status=2))
    assert not [text for text in texts if PASSWORD in text or TOKEN in text]
    assert os.listdir() == ["in.zarr"]


def test_so_does_one_that_starts_with_two_slashes():
    """It is only read: as a path, it would lie outside the test's folder."""
    with pytest.raises(ValueError, match="https://") as caught:
        awkzarr.open(f"//me:{PASSWORD}@localhost/a.zarr")
    assert PASSWORD not in str(caught.value)


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such names")
@pytest.mark.parametrize(
    "path",
    [
        "a:b@c.zarr",
        "a:b@c.zarr/group",
        "12:30@lab/a.zarr",
        "me@example.org/a.zarr",
        "what?.zarr",
        "runs/a.zarr?v=1",
        "runs/me:x@example.org/a.zarr",
        "./me:x@example.org/a.zarr?v=1",
        "old:x@example.org/a.zarr?v=1",
    ],
)
def test_local_paths_with_such_characters_work(cli, path):
    os.mkdir("old:x@example.org")
    awkzarr.to_zarr([1, 2], path)
    assert os.path.isdir(path)
    assert awkzarr.from_zarr(path).to_list() == [1, 2]
    assert path in cli("info", path)
