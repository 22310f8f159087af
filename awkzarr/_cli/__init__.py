"""The command `awkzarr`: run one subcommand, and turn whatever happens into a line and a status."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from awkzarr._cli.arguments import parser
from awkzarr._convert import UsageError
from awkzarr._core import errors
from awkzarr._core.errors import Advice, Advisable, AwkzarrError, FilterError, printable
from awkzarr._core.secrets import Secrets, url_name, urls_among

# JOINED: Errors and warnings as the command prints them: one line each, with flags for keywords.


#: What to say in place of each piece of advice that the library gives to Python programs.
ADVICE = {
    Advice.EVOLVE_FIELDS: "Use --evolve to give None where a row lacks a field.",
    Advice.EVOLVE_UNION: "Use --evolve to store both in a union.",
    Advice.EVOLVE_TYPE: "Use --evolve to let the type change.",
    Advice.CHOOSE_MODE: "Use --overwrite to replace it, or --append to append.",
    Advice.CHOOSE_PLACE: "Choose another place, or a group inside it with --output-path.",
    Advice.CHOOSE_PATH: "Choose one with --path.",
    Advice.COPY_TO_FOLDER: "Copy it to a folder first: `awkzarr convert` does that.",
}


def explain(error: Exception) -> str:
    """What went wrong. The class is named only for an error that nobody worded for users."""
    if isinstance(error, Advisable) and error.advice is not None:
        return f"{error.reason} {ADVICE.get(error.advice, error.advice.value)}"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, AwkzarrError | OSError | ValueError | IndexError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def with_notes(text: str, error: BaseException) -> str:
    """A text about an error, and then the error's notes, such as that a change was committed."""
    notes = getattr(error, "__notes__", ())
    end = "." if notes and text[-1:].isalnum() else ""
    return "\n".join([text + end, *notes])


def complain(text: str, *, keep_lines: bool = False) -> None:
    """Print some text on stderr, so that it cannot drive a terminal; by default as one line."""
    lines = text.split("\n")
    if not keep_lines:
        lines = [" ".join(line.strip() for line in lines if line.strip())]
    print("awkzarr:", "\n".join(map(printable, lines)), file=sys.stderr)


class _Edited:
    """A stream that changes each text before it writes the text."""

    def __init__(self, stream: Any, edit: Callable[[str], str]) -> None:
        self._stream, self._edit = stream, edit

    def write(self, text: str) -> int:
        self._stream.write(self._edit(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def output_without_secrets(urls: list[str]) -> Iterator[None]:
    """Keep the secrets of some URLs out of all that is printed, and out of a traceback."""
    secrets = Secrets(*urls, foreign=False)
    names = {printable(url): printable(url_name(url)) for url in sorted(urls, key=len)[::-1]}

    def with_names(text: str) -> str:
        # Rows and attrs are printed here too, so only a whole URL is replaced.
        for url, name in names.items():
            text = text.replace(url, name)
        return text

    # A stream that was closed when the process started is None.
    out: Any = sys.stdout and _Edited(sys.stdout, with_names)
    err: Any = sys.stderr and _Edited(sys.stderr, secrets.out_of_text)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    except Exception as error:
        secrets.raise_if_replaced(error)
        raise


# The statuses that a shell reports for a process ended by SIGINT and by SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ExitStack() as until_exit:
        return _status(sys.argv[1:] if argv is None else argv, until_exit)


def _status(argv: Sequence[str], until_exit: ExitStack) -> int:
    try:
        with errors.noting(includes_calls=True), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            status = _run(argv, until_exit)
            if sys.stdout is not None:
                sys.stdout.flush()
        return status
    except UsageError as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt as error:
        complain(with_notes("interrupted", error))
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("AWKZARR_DEBUG"):
            raise
        complain(with_notes(explain(error), error), keep_lines=isinstance(error, FilterError))
        return 1


def _run(argv: Sequence[str], until_exit: ExitStack) -> int:
    try:
        args = parser().parse_args(argv)
    except SystemExit:
        # Errors are raised as UsageError, so this is --help or --version.
        return 0
    except UsageError as error:
        Secrets(*argv, foreign=False).raise_if_replaced(error)
        raise
    if urls := urls_among(vars(args)):
        until_exit.enter_context(output_without_secrets(urls))
    args.run(args)
    return 0


def _discard_output() -> None:
    """Keep Python from reporting the closed pipe again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
