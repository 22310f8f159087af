"""Private names of s3fs."""

from typing import Any

from fsspec import AbstractFileSystem


async def call(fs: AbstractFileSystem, operation: str, **parameters: object) -> dict[str, Any]:
    """Make one call of S3's API, with the file system's settings and retries.

    The public `call_s3` blocks, so it cannot run on an event loop.
    """
    response: dict[str, Any] = await fs._call_s3(operation, **fs.req_kw, **parameters)
    return response


async def close_clients(fs: AbstractFileSystem) -> None:
    """Close a file system's clients. There is one for each region, and only one is public."""
    if creator := vars(fs).get("_s3creator"):
        await creator.__aexit__(None, None, None)
