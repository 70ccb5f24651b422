"""Reading a drawn figure back."""

from itertools import combinations

from matplotlib.text import Text

from kerneljudge.report.figures.page import printed_style


def drawn(module, **options):
    """The drawing, rendered once so that every text has its place."""
    with printed_style():
        drawing = module.draw(module.Options(**options))
        figure = drawing.figure
        figure.texts_drawn = []
        with_text = Text.draw

        def record(self, renderer):
            with_text(self, renderer)
            if self.get_visible() and self.get_text().strip():
                figure.texts_drawn.append((self, self.get_window_extent(renderer).frozen()))

        Text.draw = record
        try:
            figure.draw_without_rendering()
        finally:
            Text.draw = with_text
    return drawing


def having(parent, gid):
    return parent.findobj(lambda artist: artist.get_gid() == gid)


def heights(parent, gid="mark"):
    return [y for line in having(parent, gid) for y in line.get_ydata()]


def key(figure):
    (legend,) = figure.legends
    return " | ".join(text.get_text().replace("\n", " ") for text in legend.get_texts())


def words(figure):
    return [text.get_text() for text, _ in figure.texts_drawn]


def collisions(figure):
    """Texts that leave the figure or lie on each other."""
    page, point = figure.bbox.padded(1), figure.dpi / 72
    found = [
        text.get_text()
        for text, box in figure.texts_drawn
        if not (page.contains(*box.min) and page.contains(*box.max))
    ]
    # A box includes the space that the font keeps above and below its letters.
    inks = [(text.get_text(), box.padded(-0.5 * point)) for text, box in figure.texts_drawn]
    return found + [(a, b) for (a, one), (b, other) in combinations(inks, 2) if one.overlaps(other)]
