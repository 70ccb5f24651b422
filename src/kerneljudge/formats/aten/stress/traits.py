"""What the stress suite must know of an operator. Each trait is a pattern of families' names."""

import re
from enum import Enum

from kerneljudge.numerics.calls import family
from kerneljudge.torchapi import Operator


class Trait(Enum):
    # Another size or layout would change what it means.
    ADDRESSES_MEMORY = "(strided|set|resize)($|_)|(reshape_alias|empty_permuted|_check_errors)$"
    # Its arguments only make sense as another operator produced them.
    KEPT_AS_GIVEN = "householder|ormqr|ldl_solve|ctc_loss|unpool|backward|histogram"
    # PyTorch leaves empty and 0-d tensors to its callers to refuse, and may crash on them.
    NEEDS_ELEMENTS = "attention|batch_norm|group_norm|_chunk_cat|dist|bag"
    NEEDS_DENSE_ROWS = "attention"  # likewise
    # Its work grows faster than its tensors do.
    QUADRATIC = "attention|multilabel|trilinear|dist|mode|unique_dim|isin|bag"
    PAIRS_ROWS = "^(dist|_cdist_forward|_euclidean_dist|_pdist_forward)$"
    # Whether a zero weight or a padding zero meets a NaN depends on the algorithm.
    SPREADS_NAN = "convolution|fft|upsample|grid_sampler|attention|hist|dist"
    BOUNDED_INTEGERS = "shift|bincount"
    POSITIVE_DEFINITE = "cholesky|ldl|eigh"
    TRIANGULAR = "triangular|lu_solve"

    def of(self, op: Operator) -> bool:
        return re.search(self.value, family(op)) is not None
