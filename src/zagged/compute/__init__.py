"""Dask graphs: reads, writes, transforms and rechunking."""
