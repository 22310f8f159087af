"""Three libraries that read a Zarr array without awkzarr."""

import tensorstore
import zarr


def zarr_python(path):
    return zarr.open_array(path, mode="r")[:]


def zarrs(path):
    with zarr.config.set(
        {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True}
    ):
        return zarr.open_array(path, mode="r")[:]


def tensor_store(path):
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    return tensorstore.open(spec).result().read().result()


READERS = [zarr_python, zarrs, tensor_store]
