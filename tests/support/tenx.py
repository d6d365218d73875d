"""A Cell Ranger file."""

import h5py
import numpy as np

GENES, CELLS = [f"gene{n}" for n in range(30)], [f"cell{n}" for n in range(20)]


def write_10x(path, A, group="matrix"):
    # Cell Ranger lists each column's rows in falling order.
    order = np.lexsort([-A.indices, A.tocoo().col])
    with h5py.File(path, "a") as file:
        arrays = {"data": A.data[order], "indices": A.indices[order], "indptr": A.indptr}
        arrays |= {"shape": A.shape, "barcodes": np.array(CELLS, "S")}
        arrays["features/id" if group == "matrix" else "genes"] = np.array(GENES, "S")
        for name, array in arrays.items():
            file.create_dataset(f"{group}/{name}", data=array, compression=1)
