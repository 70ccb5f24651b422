"""Terminal tables, HTML and figures. Draws finished estimates and computes none."""
