"""City-block distances, which no matrix product gives. Imported on first use."""

from typing import Any

from elmwood._arrays.jit import compiler

_TILE = 1024


@compiler(fastmath={"reassoc", "nnan", "ninf", "nsz"})
def city_blocks(x: Any, centres: Any, out: Any) -> None:
    """out[j, i] ← Σₖ |x[k, i] - centres[k, j]|."""
    n_features = len(x)
    for start in range(0, x.shape[1], _TILE):
        stop = start + _TILE
        for j in range(len(out)):
            total = out[j, start:stop]
            total[:] = 0
            # Four features at a time quarter the stores, which are what limits the loop.
            for k in range(0, n_features - 3, 4):
                p, q = x[k, start:stop], x[k + 1, start:stop]
                r, s = x[k + 2, start:stop], x[k + 3, start:stop]
                a, b, c, d = centres[k, j], centres[k + 1, j], centres[k + 2, j], centres[k + 3, j]
                for i in range(total.size):
                    total[i] += abs(p[i] - a) + abs(q[i] - b) + abs(r[i] - c) + abs(s[i] - d)
            for k in range(n_features - n_features % 4, n_features):
                p, a = x[k, start:stop], centres[k, j]
                for i in range(total.size):
                    total[i] += abs(p[i] - a)
