"""Readouts under any norm: loss × penalty × solver.

`norms` has the losses and penalties, `datafit` binds a loss to the data, and `solve` has the table
of solvers with what each needs. `fit` goes from the user's settings to the solution.
"""
