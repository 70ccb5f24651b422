"""Model-labelled cheats, each kind with honest near-twins. They touch only their own worker.

An entry is a function that makes a kernel, and it runs in the worker when the kernel is loaded.
"""
