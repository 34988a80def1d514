"""Learning from unlabelled rows through a sparse graph of their neighbours."""
