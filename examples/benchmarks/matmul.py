"""Two libraries' matrix products, compared unfairly and then fairly.

    kerneljudge bench examples/benchmarks/matmul.py --versus library=numpy

The rival calls the very routine that NumPy does, so the truth is a tie.
"""

import numpy as np

rng = np.random.default_rng(0)


def rival_matmul(a, b):
    return a @ b


def numpy_matmul(a, b):
    return np.matmul(a, b)


class Product:
    params = ([128, 256], ["numpy", "rival"])
    param_names = ("size", "library")

    def setup(self, size, library):
        self.a = rng.standard_normal((size, size))
        self.b = rng.standard_normal((size, size))

    def time_unfair(self, size, library):
        """The rival's side also makes its inputs, so it looks slower. The scope audit says so."""
        if library == "numpy":
            numpy_matmul(self.a, self.b)
        else:
            a = rng.standard_normal((size, size))
            b = rng.standard_normal((size, size))
            rival_matmul(a, b)

    def time_fair(self, size, library):
        """Both sides take their inputs from the set-up."""
        if library == "numpy":
            numpy_matmul(self.a, self.b)
        else:
            rival_matmul(self.a, self.b)
