"""Moved to `encoding.reading`."""

from elmwood._data.encoding.reading import Column, Reading, carried_by

__all__ = ["Column", "Reading", "carried_by"]
