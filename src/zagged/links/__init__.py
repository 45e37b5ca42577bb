"""Bytes outside the repository: links to them, and the reader that follows links."""

from zagged.links.link import Link
from zagged.links.reader import LinkReader
from zagged.links.table import materialize

__all__ = ["Link", "LinkReader", "materialize"]
