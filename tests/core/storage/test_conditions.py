"""A commit is a write on the condition that its key is free. Not every S3 server keeps to that."""

import pickle

import awkward as ak
import dask
import fsspec.config
import pytest
import s3fs.utils

import awkzarr
import awkzarr.dask
from awkzarr._cli import main
from awkzarr._core.storage.location import locate

OPTION = "AWKZARR_SOLE_WRITER"
SERVERS = {
    "ignores": lambda request: "ignore the condition",
    "does not implement": lambda request: 501 if request.condition else None,
}
both = pytest.mark.parametrize("client", ["fsspec", "obstore"])
every = pytest.mark.parametrize(
    "client", ["fsspec", "obstore", "wrapped FsspecStore", "wrapped obstore"]
)
servers = pytest.mark.parametrize("server", SERVERS)


@every
@servers
def test_a_server_without_conditions_is_refused_with_the_reason(s3, client, server):
    s3.fault, place = SERVERS[server], s3.place(client)
    for _ in range(2):
        with pytest.raises(awkzarr.AwkzarrError, match=f"server {server}.*{OPTION}=1"):
            ak.to_zarr([1], **place)
    with pytest.raises(FileNotFoundError):
        awkzarr.open(**place)
    assert not [key for key in locate(**place).store.sizes("") if "/c/" in key]


def test_a_botocore_that_drops_the_condition_is_refused(s3, monkeypatch):
    keep_known = s3fs.utils.ParamKwargsHelper.filter_dict

    def as_before_1_35_21(self, method, parameters):
        known = keep_known(self, method, parameters)
        return {name: value for name, value in known.items() if name != "IfNoneMatch"}

    monkeypatch.setattr(s3fs.utils.ParamKwargsHelper, "filter_dict", as_before_1_35_21)
    with pytest.raises(awkzarr.AwkzarrError, match=r"botocore is older than 1\.35\.21"):
        ak.to_zarr([1], **s3.place("fsspec"))


@every
def test_the_condition_is_checked_once_for_many_commits(s3, client):
    place = s3.place(client)
    for row in range(3):
        ak.to_zarr([row], **place, mode="a")
    conditional = [one.path.partition("commits/")[2] for one in s3.log if one.condition]
    assert conditional == ["zarr.json", "0/zarr.json", "1/zarr.json", "2/zarr.json"]
    assert not locate(**place).store.needs_create_check


@every
@servers
def test_a_sole_writer_needs_no_conditions(s3, monkeypatch, client, server):
    s3.fault, place = SERVERS[server], s3.place(client)
    monkeypatch.setenv(OPTION, "1")
    ak.to_zarr([0], **place)
    # This writer's view of the dataset is out of date by the time that it commits.
    with awkzarr.Writer(**place, mode="a") as writer:
        writer.write([2])
        ak.to_zarr([1], **place, mode="a")
    assert ak.from_zarr(**place).to_list() == [0, 1, 2]


def test_the_command_and_dask_write_as_a_sole_writer(s3, monkeypatch, tmp_path):
    s3.fault, place = SERVERS["does not implement"], s3.place("fsspec")
    monkeypatch.setenv(OPTION, "1")
    monkeypatch.setitem(fsspec.config.conf, "s3", place["storage_options"])
    (tmp_path / "in.jsonl").write_text('{"x": 1}\n')
    assert main(["convert", str(tmp_path / "in.jsonl"), place["store"]]) == 0
    partitions = [dask.delayed(ak.Array)([{"x": 2}])]
    graph = awkzarr.dask.to_zarr(partitions, **place, mode="a", compute=False)
    assert graph.compute(scheduler="threads").read().x.to_list() == [1, 2]


@both
def test_dask_tasks_take_the_option_from_their_caller(s3, monkeypatch, client):
    s3.fault, place = SERVERS["does not implement"], s3.place(client)
    with monkeypatch.context() as here:
        here.setenv(OPTION, "1")
        graph = awkzarr.dask.to_zarr(dask.delayed([1]), **place, path="a", compute=False)
        sent = pickle.dumps(graph)
    pickle.loads(sent).compute(scheduler="sync")
    assert ak.from_zarr(**place, path="a").to_list() == [1]


def test_an_unclear_value_of_the_option_is_refused(s3, monkeypatch):
    monkeypatch.setenv(OPTION, "no")
    with pytest.raises(awkzarr.AwkzarrError, match="must be 0 or 1"):
        ak.to_zarr([1], **s3.place("fsspec"))


@pytest.mark.parametrize("client", ["fsspec", "obstore", "wrapped obstore"])
@pytest.mark.parametrize(
    ("answers", "kind"), [([403], PermissionError), ([500, 403], OSError), ([409, 403], OSError)]
)
def test_a_create_counts_as_refused_only_if_it_was_sent_once(s3, client, answers, kind):
    place, answers = s3.place(client), list(answers)
    if client == "fsspec":
        place["storage_options"]["config_kwargs"]["retries"] = {"total_max_attempts": 2}
    s3.fault = lambda request: answers.pop(0)
    with pytest.raises(OSError, match="commits/0") as caught:
        locate(**place).store.create("commits/0/zarr.json", b"{}", durable=False)
    assert (type(caught.value), answers) == (kind, [])
