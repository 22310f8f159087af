import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.model", "tests.support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("AWKZARR_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

#: The ways of reaching the S3 server, as the tests name them in their parameters.
S3_CLIENTS = {"fsspec", "FsspecStore", "obstore", "wrapped FsspecStore", "wrapped obstore"}


def pytest_addoption(parser):
    parser.addoption(
        "--require-imports",
        action="store_true",
        help="fail where pytest.importorskip would skip",
    )


def _uses_s3(item):
    if "s3" in item.fixturenames:
        return True
    # A test of several kinds of store asks for the fixture only as it runs.
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    kinds = {str(parameters.get(name)) for name in ("client", "kind")}
    return "web" not in item.fixturenames and bool(kinds & S3_CLIENTS)


def pytest_itemcollected(item):
    if _uses_s3(item):
        item.add_marker(pytest.mark.heavy)


def pytest_collection_finish():
    # The collected tests are millions of objects, which each full garbage collection would visit.
    gc.freeze()


def _fail_if_import_is_missing(report, config):
    if (
        config.getoption("--require-imports")
        and report.skipped
        and "could not import" in str(report.longrepr)
    ):
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"--require-imports: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_import_is_missing((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_import_is_missing((yield), item.config)


@pytest.fixture(scope="session", autouse=True)
def _syncs_cost_nothing():
    """No test cuts the real power, and waiting for the disk would be most of the time taken.

    The code that syncs still runs. `tests/core/log/test_power_cuts.py` checks what it asks for.
    """
    with pytest.MonkeyPatch.context() as patch:
        # Like the real call, this fails for a descriptor that is closed.
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files, which is not part of the repository."""
    if not os.environ.get("AWKZARR_CORPUS"):
        pytest.skip("AWKZARR_CORPUS is not set")
    return Path(os.environ["AWKZARR_CORPUS"])


@pytest.fixture
def store(tmp_path):
    """A path with nothing at it."""
    return tmp_path / "data.zarr"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """The command, in an empty working folder."""
    from tests.support.command import Command  # after `register_assert_rewrite`

    monkeypatch.chdir(tmp_path)
    return Command(capsys)
