"""zagged in xarray. Importing this adds the `.zagged` accessor to Datasets."""

from zagged.xarray.accessor import RaggedAccessor

__all__ = ["RaggedAccessor"]
