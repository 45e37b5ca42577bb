"""A versioned store for variable-shape samples that is also a Zarr v3 store."""
