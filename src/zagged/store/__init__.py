"""The Zarr face: a store whose keys are computed from the nodes."""
