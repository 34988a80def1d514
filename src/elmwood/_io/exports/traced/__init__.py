"""A whole estimator as a graph, from raw columns to results, for any format to write."""
