"""A name that tests still patch. The value in use is `TUNING.max_rows`."""

_MOST_ROWS = 65536
