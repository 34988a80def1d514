"""Readouts under any norm. Losses, penalties and solvers are separate, and meet in `newton`."""
