"""The command `awkzarr`: run a subcommand, and turn any error into a message and exit status."""

import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from awkzarr._cli.arguments import parsed
from awkzarr._convert import UsageError
from awkzarr._convert.flags import naming_flags
from awkzarr._core import errors
from awkzarr._core.errors import Advice, Advisable, AwkzarrError, FilterError, printable
from awkzarr._core.secrets import Secrets, url_name, urls_among

#: What to say in place of each piece of advice that the library gives to Python programs.
ADVICE = {
    Advice.EVOLVE_FIELDS: "Use --evolve to give None where a row lacks a field.",
    Advice.EVOLVE_UNION: "Use --evolve to store both in a union.",
    Advice.EVOLVE_TYPE: "Use --evolve to let the type change.",
    Advice.GIVE_TIMES: "Give the times in a format that has them, such as Parquet, and not JSON.",
    Advice.USE_EXPR: "Correct the input, or leave that column out with --columns.",
    Advice.CHOOSE_MODE: "Use --overwrite to replace it, or --append to append.",
    Advice.CHOOSE_PLACE: "Choose another place, or a group inside it with --output-path.",
    Advice.CHOOSE_PATH: "Choose one with --path.",
    Advice.CHOOSE_UNMATCHED: "For such keys, use --unmatched ignore, or --unmatched append.",
    Advice.COPY_TO_FOLDER: "Copy it to a folder first: `awkzarr convert` does that.",
}
# The statuses that a shell reports for a process ended by SIGINT and by SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ExitStack() as until_exit:
        return _status(sys.argv[1:] if argv is None else argv, until_exit)


def _status(argv: Sequence[str], until_exit: ExitStack) -> int:
    """Run the command, print any error or warning as one line, and return the exit status."""
    try:
        with errors.noting_commits(includes_calls=True), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            status = _run(argv, until_exit)
            if sys.stdout is not None:
                sys.stdout.flush()
        return status
    except UsageError as error:
        _complain(str(error))
        return 2
    except KeyboardInterrupt as error:
        _complain(_with_notes("interrupted", error))
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("AWKZARR_DEBUG"):
            raise
        _complain(_with_notes(_explain(error), error), keep_lines=isinstance(error, FilterError))
        return 1


def _run(argv: Sequence[str], until_exit: ExitStack) -> int:
    """Parse the arguments and run the subcommand. `until_exit` outlasts the printing of errors."""
    try:
        args = parsed(argv)
    except SystemExit:
        # The parser raises UsageError for mistakes, so only --help and --version exit.
        return 0
    except UsageError as error:
        Secrets(*argv, foreign=False).raise_if_replaced(error)
        raise
    if urls := urls_among(vars(args)):
        until_exit.enter_context(_output_without_secrets(urls))
    with naming_flags():
        args.run(args)
    return 0


def _discard_output() -> None:
    """Keep Python from reporting the closed pipe again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    """Return an error's message, with the name of its class if the error is unexpected."""
    if isinstance(error, Advisable) and error.advice is not None:
        return f"{error.reason} {ADVICE.get(error.advice, error.advice.value)}"
    if isinstance(error, FilterError):
        # The advice about `items=` has the user's own columns in it, and so is not in `ADVICE`.
        text = re.sub(r"items=\{'([^']*)': \.\.\.\}", r"--items '\1: ...'", str(error))
        return text.replace("pass it as where=", "pass it as --where")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, AwkzarrError | OSError | ValueError | IndexError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _with_notes(text: str, error: BaseException) -> str:
    """Return a message and then the error's notes, such as that a change was committed."""
    notes = getattr(error, "__notes__", ())
    end = "." if notes and text[-1:].isalnum() else ""
    return "\n".join([text + end, *notes])


def _complain(text: str, *, keep_lines: bool = False) -> None:
    """Print a message on stderr, with control characters escaped; by default as one line."""
    lines = text.split("\n")
    if not keep_lines:
        lines = [" ".join(line.strip() for line in lines if line.strip())]
    print("awkzarr:", "\n".join(map(printable, lines)), file=sys.stderr)


class _EditedStream:
    """A stream that passes each text through a function before writing it."""

    def __init__(self, stream: Any, edit: Callable[[str], str]) -> None:
        self._stream, self._edit = stream, edit

    def write(self, text: str) -> int:
        self._stream.write(self._edit(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _output_without_secrets(urls: list[str]) -> Iterator[None]:
    """Keep the secrets in some URLs out of all that is printed, and out of a traceback."""
    secrets = Secrets(*urls, foreign=False)
    names = {printable(url): printable(url_name(url)) for url in sorted(urls, key=len)[::-1]}

    def with_names(text: str) -> str:
        # Stdout also gets rows and attrs, which must not change, so replace only whole URLs.
        for url, name in names.items():
            text = text.replace(url, name)
        return text

    # A stream that was closed when the process started is None.
    out: Any = sys.stdout and _EditedStream(sys.stdout, with_names)
    err: Any = sys.stderr and _EditedStream(sys.stderr, secrets.out_of_text)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    except Exception as error:
        secrets.raise_if_replaced(error)
        raise
