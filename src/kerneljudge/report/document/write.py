"""`report`: a stored run as a file."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from kerneljudge.config import DEFAULT_STORE
from kerneljudge.errors import InputError
from kerneljudge.outputs import write_text
from kerneljudge.report.bench import page as bench_page
from kerneljudge.report.document import html, markdown
from kerneljudge.report.document.contents import gather


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"


_SUFFIXES = {
    **dict.fromkeys((".html", ".htm"), Format.HTML),
    **dict.fromkeys((".md", ".markdown"), Format.MARKDOWN),
}
_DEFAULT_PAGE = Path("report.html")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Write a run as one HTML or Markdown page.

    Parameters
    ----------
    run
        The run's id; the latest if not given.
    store
        The results store.
    out
        The file to write. Otherwise HTML goes to report.html, and Markdown to standard output.
    format
        By default that of the suffix of --out, or else HTML.
    """

    run: int | None = None
    store: Path = DEFAULT_STORE
    out: Path | None = None
    format: Format | None = None


def report(options: Options) -> Path | str:
    """The path written, or the Markdown itself if no file was named."""
    implied = _SUFFIXES.get(options.out.suffix.lower()) if options.out else None
    if options.format and implied and options.format != implied:
        raise InputError(f"--format {options.format} disagrees with --out {options.out}.")
    as_markdown = (options.format or implied) == Format.MARKDOWN
    if found := bench_page.bench_run(options.store, options.run):
        text = bench_page.markdown(found) if as_markdown else bench_page.html(found)
    else:
        text = (markdown if as_markdown else html).render(gather(options.store, options.run))
    if as_markdown and options.out is None:
        return str(text)
    out = options.out or _DEFAULT_PAGE
    write_text(out, text, [options.store])
    return out
