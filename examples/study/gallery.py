"""Redraw the gallery of docs/figures.md by running that page's own commands.

python examples/study/gallery.py
"""

import re
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

import made_up
from PIL import Image

from kerneljudge.cli import main

DOCS = Path(__file__).resolve().parents[2] / "docs"


def redraw():
    page = (DOCS / "figures.md").read_text(encoding="utf-8").replace("\\\n", "")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        made_up.main(Path())
        for line in re.findall(r"^kerneljudge (plot .*)", page, re.MULTILINE):
            if main(shlex.split(line)):
                raise SystemExit(f"failed: {line}")
        for path in Path().glob("*.png"):
            with Image.open(path) as image:
                small = image.convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE)
                small.save(DOCS / "gallery" / path.name, optimize=True)


if __name__ == "__main__":
    redraw()
