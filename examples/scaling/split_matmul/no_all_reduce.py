"""Wrong on purpose: right on one rank, and only a partial sum on more."""


def kernel(x, w):
    return x @ w
