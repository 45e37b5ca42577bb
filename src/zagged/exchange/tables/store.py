"""Writing a table's batches into the target."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

import pyarrow as pa

from zagged.exchange.description import add_tensor, default_key
from zagged.exchange.job import Import
from zagged.exchange.tables.columns import Survey, samples_of, schema_for
from zagged.exchange.tables.groups import Groups
from zagged.support.text import printable, some


def tensor_name(column: str) -> str:
    return re.sub(r"[/\\\0]|^\.+$|(?<=^zarr)\.(?=json$)", "_", column)


def check_columns(job: Import, option: str, named: Iterable[str], columns: list[str]) -> None:
    for name in named:
        if name not in columns:
            raise ValueError(
                f"{job.options.spell(option)} names {printable(name)}, but the columns are "
                f"{some(columns, 30)}."
            )


def store(
    job: Import,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    surveys: Mapping[str, Survey] | None = None,
    kinds: Mapping[str, str] | None = None,
) -> None:
    """`surveys` must cover the list columns, unless the lines are to be grouped."""
    by = job.options.group_by
    check_columns(job, "group_by", by, schema.names)
    if len(set(map(tensor_name, schema.names))) < len(schema):
        raise ValueError(f"Two of the columns {some(schema.names, 30)} would be one tensor.")
    for name in by:
        if pa.types.is_nested(schema.field(name).type):
            raise ValueError(f"The column {printable(name)} holds lists, which name no group.")
    if by and job.options.upsert:
        default_key(job, list(map(tensor_name, by)))
    dataset = job.dataset()
    found = {name: (surveys or {}).get(name) or Survey() for name in schema.names}

    def surveyed() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for name in found.keys() - by:
                found[name].see(batch[name], grouped=True)
            yield batch

    with closing(Groups(by)) as groups:
        if by:
            groups.add(surveyed())
        for field in schema:
            name = tensor_name(field.name)
            if name != field.name:
                job.note(f"The column {field.name} is the tensor {name}.")
            if name not in dataset:
                grouped, kind = bool(by) and field.name not in by, (kinds or {}).get(field.name)
                add_tensor(
                    job, name, schema_for(name, field.type, found[field.name], grouped, kind), {}
                )
        for batch in groups if by else batches:
            cells = zip(map(tensor_name, schema.names), batch.columns, strict=True)
            job.write({n: samples_of(c, dataset[n]._node.schema, n) for n, c in cells})
