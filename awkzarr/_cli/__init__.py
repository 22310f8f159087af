"""The command `awkzarr`: run one subcommand, and turn whatever happens into a line and a status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack

from awkzarr._cli.arguments import parser
from awkzarr._cli.messages import complain, explain, output_without_secrets, with_notes
from awkzarr._convert import UsageError
from awkzarr._core import outcomes
from awkzarr._core.errors import FilterError
from awkzarr._core.secrets import Secrets, urls_among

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
        with outcomes.noting(includes_calls=True), warnings.catch_warnings():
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
