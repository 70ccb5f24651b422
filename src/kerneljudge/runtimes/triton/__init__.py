"""An interpreter for Triton kernels.

Triton's compiler turns a kernel into its IR, as it does for a GPU, and that IR is run on NumPy.
So types, promotions and compile errors are the compiler's own. `hooks` is the way in, and only
`hooks` and `frontend` touch Triton, which they leave to the user's code to import.
"""
