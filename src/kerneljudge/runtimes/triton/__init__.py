"""An interpreter for Triton kernels.

Triton's compiler turns a kernel into its IR, as it does for a GPU, and that IR is run on NumPy.
So types, promotions and compile errors are the compiler's own. `hooks` is the way in. It
loads the rest at the first launch, so Triton is imported only by the user's code.
"""
