"""Figures for papers. Each module here that has `Options` and `plot` is one `kerneljudge plot`."""
