"""Prints the seconds of annbatch's shuffled pass over an .h5ad, once that is in its own format."""

import statistics
import sys
import time

import annbatch
import anndata
import zarr

source, size = sys.argv[1], int(sys.argv[2])
zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
annbatch.write_sharded(
    group := zarr.open_group("annbatch.zarr", mode="w"), anndata.read_h5ad(source)
)
X = anndata.io.sparse_dataset(group["X"])
loader = annbatch.Loader(
    batch_size=size,
    shuffle=True,
    chunk_size=512,
    preload_nchunks=128,
    preload_to_gpu=False,
    to=None,
).add_dataset(X)
times = []
for _ in range(3):
    start = time.perf_counter()
    assert sum(batch["X"].shape[0] for batch in loader) == X.shape[0]
    times.append(time.perf_counter() - start)
print(statistics.median(times))
