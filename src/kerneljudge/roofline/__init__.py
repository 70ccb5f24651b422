"""How near a kernel comes to the hardware: its work, and the machine's limits."""
