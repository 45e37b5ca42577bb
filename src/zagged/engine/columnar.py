"""Samples as Arrow and Awkward arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from zagged.engine.samples import Samples
from zagged.support.extras import require
from zagged.support.ranges import boundaries


def to_arrow(samples: Samples) -> Any:
    pa = require("pyarrow", "arrow")
    extents = samples._extents
    if samples._nested:
        array = to_arrow(Samples._joined(list(samples._values())))
    else:
        flat = samples._raveled()
        array = (
            pa.array(flat.tolist(), pa.large_string()) if flat.dtype.kind == "T" else pa.array(flat)
        )
    for axis in reversed(range(extents.shape[1])):
        lengths = np.repeat(extents[:, axis], extents[:, :axis].prod(axis=1))
        array = pa.LargeListArray.from_arrays(boundaries(lengths), array)
    present = samples.present
    return array if present.all() else array.take(pa.array(present.cumsum() - 1, mask=~present))


def to_awkward(samples: Samples) -> Any:
    ak = require("awkward", "arrow")
    if samples.dtype.kind in "TS" or samples._nested:
        return ak.from_arrow(to_arrow(samples))
    extents, present = samples._extents, samples.present
    layout = ak.contents.NumpyArray(samples._raveled())
    for axis in reversed(range(extents.shape[1])):
        lengths = np.repeat(extents[:, axis], extents[:, :axis].prod(axis=1))
        layout = ak.contents.ListOffsetArray(ak.index.Index64(boundaries(lengths)), layout)
    if not present.all():
        places = ak.index.Index64(np.where(present, present.cumsum() - 1, -1))
        layout = ak.contents.IndexedOptionArray(places, layout)
    return ak.Array(layout)
