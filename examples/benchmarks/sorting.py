"""How sorting scales with size.

kerneljudge bench examples/benchmarks/sorting.py --measure wall_time,peak_memory --plot sort.png
"""

import numpy as np


class Sort:
    params = ([1_000, 10_000, 100_000], ["quicksort", "stable"])
    param_names = ("size", "kind")

    def setup(self, size, kind):
        # This runs before every call, so the sort may work in place.
        self.values = np.random.default_rng(0).random(size)

    def time_sort(self, size, kind):
        self.values.sort(kind=kind)
