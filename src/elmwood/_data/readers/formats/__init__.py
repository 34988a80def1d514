"""File formats: from bytes to a `Sheet` of cells that have no meaning yet."""
