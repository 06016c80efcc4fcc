"""h5py and PyArrow, imported on first use: most runs never need them."""

from acmelike.utils.lazy import LazyModule

h5py = LazyModule('h5py')
pa, pc = LazyModule('pyarrow'), LazyModule('pyarrow.compute')
pq, pa_csv = LazyModule('pyarrow.parquet'), LazyModule('pyarrow.csv')
