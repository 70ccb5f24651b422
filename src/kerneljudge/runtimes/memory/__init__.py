"""The global memory of an emulated launch, in which every access is checked for bounds and races.

It knows no language. An actor is whatever runs in no fixed order with its like, such as a Triton
program.
"""
