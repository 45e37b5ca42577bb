"""From what the user named to a list of sources and their format."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from zagged.exchange.formats import FORMATS, by_content, by_name, is_zarr
from zagged.exchange.options import Options
from zagged.links import files
from zagged.links.urls import WEB, scheme, shown

_GATHERED = ("netcdf", "webdataset", "parquet", "csv")  # a folder of these stands for its files
_MEDIA = ("folder", "tiff")


def resolve(source: Any, options: Options) -> tuple[list[Any], str]:
    """The absolute paths, URLs and xarray objects that `source` names, and their format."""
    single = isinstance(source, str | os.PathLike) or _is_xarray(source)
    if not single and (isinstance(source, bytes | dict) or not hasattr(source, "__iter__")):
        raise TypeError(
            "A source is a path, a URL, an xarray Dataset or a list of them, "
            f"not {type(source).__name__}."
        )
    sources: list[Any] = []
    for item in [source] if single else source:
        sources += [item] if _is_xarray(item) else files.expand(item, options.storage_options)
    if not sources:
        raise ValueError("The list of sources is empty.")
    if any(map(_is_xarray, sources)):
        if options.format not in (None, "netcdf"):
            raise ValueError(f"An xarray object cannot be read as {options.format!r}.")
        return sources, "netcdf"
    if options.format in ("zarr", "folder"):
        return sources, options.format
    if files.is_folder(sources[0], options.storage_options):
        return _of_folders(sources, options)
    return sources, options.format or _of_files(sources, options)


def _is_xarray(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(
        value, xarray.Dataset | xarray.DataArray | xarray.DataTree
    )


def _of_folders(sources: list[str], options: Options) -> tuple[list[str], str]:
    storage = options.storage_options
    if options.format is None and is_zarr(sources[0], storage):
        return sources, "zarr"
    found: dict[str | None, list[str]] = {}
    for source in sources:
        inside = files.is_folder(source, storage)
        for name in files.walk(source, storage) if inside else [""]:
            if not any(part.startswith(".") for part in name.split("/")):
                url = f"{source.rstrip('/')}/{name}" if inside else source
                found.setdefault(by_name(url), []).append(url)
    if options.format is not None:
        if options.format not in found:
            raise FileNotFoundError(f"{shown(sources[0])} holds no {options.format} files.")
        return found[options.format], options.format
    formats = [name for name in _GATHERED if name in found]
    if not formats or any(name in found for name in _MEDIA):
        return sources, "folder"
    if len(formats) > 1:
        raise ValueError(
            f"{shown(sources[0])} holds files of the formats {' and '.join(formats)}. "
            f"Choose one, as with {options.spell(format=formats[0])}."
        )
    return found[formats[0]], formats[0]


def _of_files(sources: list[str], options: Options) -> str:
    """The first source that tells decides. The format's reader refuses any of another kind."""
    missing = 0
    for url in sources:
        if scheme(url) in WEB and by_name(url) in (None, "zarr"):  # the web has no folders
            with suppress(OSError):
                if is_zarr(url, options.storage_options):
                    return "zarr"
        try:
            format = by_content(url, options.storage_options) or by_name(url)
        except (FileNotFoundError, IsADirectoryError):
            missing += 1
            if not options.skip_errors or missing == len(sources):
                raise FileNotFoundError(f"There is no file {shown(url)}.") from None
            continue
        if format is not None:
            return format
        if not options.skip_errors:
            break
    raise ValueError(
        f"{shown(sources[0])} is not netCDF, nor of another format that zagged imports "
        f"({', '.join(list(FORMATS)[1:])}). If it is, say which with {options.spell('format')}."
    )
