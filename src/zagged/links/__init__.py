"""Bytes outside the repository: links to them, and the reader that follows links."""

from zagged.links.link import Link

__all__ = ["Link"]
