"""Data that comes in parts: batches, files and Dask collections."""
