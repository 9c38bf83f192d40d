"""Numbers, and the short names of dtypes, layouts and memory formats."""

import math as _math

from dualgrad.core import devices as _devices
from dualgrad.core import dtypes as _dtypes

e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi
newaxis = None
bool = _dtypes.bool_
short, int, long = _dtypes.int16, _dtypes.int32, _dtypes.int64
half, float, double = _dtypes.float16, _dtypes.float32, _dtypes.float64
chalf, cfloat, cdouble = _dtypes.complex32, _dtypes.complex64, _dtypes.complex128
strided, sparse_coo, sparse_csr, sparse_csc, sparse_bsr, sparse_bsc, jagged = _devices.layout
contiguous_format, preserve_format, channels_last, channels_last_3d = _devices.memory_format
