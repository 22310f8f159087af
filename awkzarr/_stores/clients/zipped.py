"""zarr's own ZipStore, which empties its file whenever it is opened again for writing."""

import copy
import os
from typing import Any, cast

import zarr.abc.store
import zarr.storage

from awkzarr._stores.clients.base import Client, innermost


class Zipped(Client):
    def __reduce__(self) -> tuple[Any, ...]:
        if self._zip._zmode != "r":
            raise TypeError(
                f"{self.name}: a ZipStore that is open for writing cannot be sent to another "
                "process. Close it, and open the file by its path."
            )
        return super().__reduce__()

    @property
    def _zip(self) -> zarr.storage.ZipStore:
        return cast(zarr.storage.ZipStore, innermost(self._store))

    async def store(self) -> zarr.abc.store.Store:
        writing, used = self._zip._zmode != "r", hasattr(self._zip, "_zf")
        if writing and used and not self._zip._is_open:
            raise OSError(f"{self.name}: the ZipStore is closed. Open the file by its path.")
        if self._pid != os.getpid():
            # Its position in the file is shared with the parent process.
            if writing:
                raise OSError(f"{self.name}: a ZipStore being written is of no use after a fork")
            self._store, self._pid = copy.deepcopy(self._store), os.getpid()
        return await super().store()
