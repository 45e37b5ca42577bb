"""Zarr stores, in and out."""

from zagged.exchange.zarr.importer import ROW_OPTIONS, ingest
from zagged.exchange.zarr.writer import export

IMPORTS = {"zarr": ROW_OPTIONS}
EXPORTS = {"zarr": {"view"}}

__all__ = ["EXPORTS", "IMPORTS", "export", "ingest"]
