"""The guards that must watch a kernel from inside its process. The judge checks the rest."""
