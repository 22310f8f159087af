"""Copying rows between Zarr and other formats, a batch at a time.

This is what `awkzarr convert` runs. Python has no public way to call it, so its messages name the
command's flags.
"""

from awkzarr._convert.conversion import ConvertReport, convert
from awkzarr._convert.formats import FileError, UsageError
from awkzarr._convert.options import ConvertOptions

__all__ = ["ConvertOptions", "ConvertReport", "FileError", "UsageError", "convert"]
