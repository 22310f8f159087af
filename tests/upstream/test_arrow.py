"""The private functions do what awkward's public Parquet functions do."""

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from awkzarr._adapters.arrow_internals import types_from_metadata, types_to_metadata

# Plain Arrow has no record names and no tuples.
ARRAY = ak.Array([{"pair": (1, 2.5), "hits": [1]}, {"pair": (3, 4.5), "hits": []}], with_name="Row")


def test_awkward_reads_its_types_from_a_table_of_plain_ones(tmp_path):
    table = types_to_metadata(ak.to_arrow_table(ARRAY))
    assert not any(isinstance(kind, pa.BaseExtensionType) for kind in table.schema.types)
    pq.write_table(table, tmp_path / "a.parquet")
    back = ak.from_parquet(tmp_path / "a.parquet")
    assert (str(back.type), back.to_list()) == (str(ARRAY.type), ARRAY.to_list())


def test_the_types_of_a_file_that_awkward_wrote_are_restored(tmp_path):
    ak.to_parquet(ARRAY, tmp_path / "a.parquet")
    back = ak.from_arrow(types_from_metadata(pq.read_table(tmp_path / "a.parquet")))
    assert (str(back.type), back.to_list()) == (str(ARRAY.type), ARRAY.to_list())


def test_a_table_from_elsewhere_is_left_alone():
    table = pa.table({"a": [1, None]})
    assert types_from_metadata(table).equals(table, check_metadata=True)
