"""The command `awkzarr`: run one subcommand, and turn whatever happens into a line and a status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from awkzarr._cli.arguments import parser
from awkzarr._cli.usage import UsageError
from awkzarr._errors import AwkzarrError, printable

# The statuses that a shell reports for a process ended by SIGINT and by SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141

# The library's advice names its keywords.
_FLAGS = {
    "Pass evolve=True": "Use --evolve",
    'Pass mode="w" to replace it, or mode="a"': "Use --overwrite to replace it, or --append",
    "one with path=": "one with --path",
    "inside it with path=": "inside it with --output-path",
    "to_zarr(from_zarr(...), folder)": "`awkzarr convert` does that",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            status = _run(argv)
        if sys.stdout is not None:
            sys.stdout.flush()
        return status
    except UsageError as error:
        _complain(str(error))
        return 2
    except KeyboardInterrupt:
        _complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("AWKZARR_DEBUG"):
            raise
        _complain(_explain(error))
        return 1


def _run(argv: Sequence[str] | None) -> int:
    try:
        options = parser().parse_args(argv)
    except SystemExit:
        # Errors are raised as UsageError, so this is --help or --version.
        return 0
    options.run(options)
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, KeyError) and error.args:
        text = str(error.args[0])
    elif isinstance(error, MemoryError):
        text = "out of memory"
    elif isinstance(error, AwkzarrError | OSError | ValueError | ImportError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    for keyword, flag in _FLAGS.items():
        text = text.replace(keyword, flag)
    return text


def _complain(text: str) -> None:
    line = " ".join(part.strip() for part in text.split("\n") if part.strip())
    print(f"awkzarr: {printable(line)}", file=sys.stderr)


def _discard_output() -> None:
    """Keep Python from reporting the closed pipe again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
