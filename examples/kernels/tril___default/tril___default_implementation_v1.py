"""In place: it must write into its argument, and return that."""

import torch


def tril___default_kernel_impl(self, diagonal=0):
    rows, columns = (torch.arange(size, device=self.device) for size in self.shape[-2:])
    return self.masked_fill_(columns - rows[:, None] > diagonal, 0)
