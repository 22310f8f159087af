import json

import awkward as ak
import pytest


@pytest.fixture
def cli(cli):
    ak.to_zarr({"run": [1, 2, 2, 3]}, "a.zarr")
    return cli


def runs(**options):
    return ak.from_zarr("a.zarr", **options).run.to_list()


def test_delete_counts_and_restore_undoes(cli):
    assert cli("delete", "a.zarr", "--where", "run == 2", "--dry-run") == (
        "a.zarr: would delete 2 of 4 rows.\n"
    )
    nothing = cli("delete", "a.zarr", "--where", "run > 5")
    assert nothing == "a.zarr: deleted 0 of 4 rows, in version 1.\n"
    assert cli("delete", "a.zarr", "--where", "run == 2") == (
        "a.zarr: deleted 2 of 4 rows, in version 2.\n"
    )
    assert runs() == [1, 3]
    assert "still count 2 deleted" in cli("info", "a.zarr")
    assert json.loads(cli("info", "a.zarr", "--json"))["columns"][0]["count"] == 2
    assert cli("restore", "a.zarr", "-2") == "a.zarr: restored 4 rows, as version 3.\n"
    assert runs() == [1, 2, 2, 3]
    assert "--where" in cli.fails("delete", "a.zarr", status=2)


def test_a_dry_run_refuses_what_the_deletion_would(cli):
    words = ("delete", "*.zarr", "--where", "run == 2")
    assert cli.fails(*words, "--dry-run") == cli.fails(*words)


def test_tags_history_and_reading_at_a_version(cli):
    cli("delete", "a.zarr", "--where", "run == 1")
    assert cli("tag", "a.zarr", "paper", "--at", "0") == 'a.zarr: "paper" names version 0.\n'
    assert "merged 1 part into 1" in cli("compact", "a.zarr")
    assert "1 or more" in cli.fails("vacuum", "a.zarr", "--keep", "0", status=2)
    cli("vacuum", "a.zarr", "--keep", "1")
    assert "(4 of 4 rows)" in cli("head", "a.zarr", "--at", "paper")
    assert "version 0" in cli("info", "a.zarr", "--at", "-5")
    assert "no damage in 4 rows" in cli("verify", "a.zarr", "--at", "paper")
    cli("tag", "a.zarr", "paper", "--remove")
    assert "removed 0 objects" not in cli("vacuum", "a.zarr", "--keep", "0s")
    assert "version 0 is gone" in cli.fails("head", "a.zarr", "--at", "0")
    assert "no version 9" in cli.fails("head", "a.zarr", "--at", "9")
    assert 'no tag "paper"' in cli.fails("restore", "a.zarr", "paper")
    lines = [line.split() for line in cli("history", "a.zarr").splitlines()]
    assert [lines[1][i] for i in (0, 3, 4, -1)] == ["0", "create", "4", "gone"]
    found = json.loads(cli("history", "a.zarr", "--json"))
    assert [one["action"] for one in found[1:4]] == ["delete", "tag", "compact"]
