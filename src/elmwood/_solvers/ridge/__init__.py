"""Ridge regression and the pseudoinverse, with the choice of alpha."""
