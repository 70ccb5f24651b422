"""The judge's side of the guards: it asks a worker to probe a kernel, and checks what it says."""
