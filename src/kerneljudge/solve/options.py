"""What `solve` was asked to do. These are its flags, and the keys of a study file."""

import math
from dataclasses import dataclass
from pathlib import Path

from kerneljudge.api.judge.languages import DEFAULT_LANGUAGE
from kerneljudge.core.settings import Judging, Settings, Sizes, Timing, flag_of
from kerneljudge.errors import InputError

DEFAULT_KEY_VARIABLE = "OPENAI_API_KEY"
DEFAULT_CONCURRENCY = 4
NO_PACKET, SERVER_TEMPERATURE = "none", "default"


@dataclass(frozen=True, kw_only=True)
class Design(Sizes, Timing, Judging):
    """What is tried."""

    ops: tuple[str, ...] = ()
    """The operators to write, separated by commas: aten.relu.default."""
    problems: Path | None = None
    """A problem to solve, or a folder of them."""
    tag: Path | None = None
    """The kernels: a file with one name a line, or a tag registered in pyproject.toml."""
    model: tuple[str, ...] = ()
    """The model's name at the endpoint, or several."""
    attempts: int = 3
    """Replies that an episode may use."""
    language: tuple[str, ...] = (DEFAULT_LANGUAGE,)
    """One or more of pytorch, c, triton and cuda."""
    packet: tuple[str, ...] = (NO_PACKET,)
    """A file of guidance for the model, or several. a.md+b.md combines two; none is the control."""
    temperature: tuple[str, ...] = (SERVER_TEMPERATURE,)
    """One or more; default leaves it to the server."""
    slots: int = 1
    """Episodes for each setup and kernel."""
    improve: bool = False
    """Go on after a kernel passes, and ask for a faster one."""
    hide_score: bool = False
    """Keep the speedup and the count of passed cases from the model."""
    max_tokens: int | None = None
    """The longest reply. Default: the server's."""
    experiment: str | None = None
    """Names the results. Running it again fills only what is owed."""
    dtype: str = Settings.dtype[0]
    """The one dtype that kernels are judged in."""

    def check(self) -> None:
        _at_least(1, attempts=self.attempts, slots=self.slots, max_tokens=self.max_tokens)
        if not (self.ops or self.problems or self.tag):
            raise InputError("Name the kernels to write: --ops, --problems or --tag.")
        if self.experiment is not None and not self.experiment.strip():
            raise InputError("--experiment is empty.")


@dataclass(frozen=True)
class Access:
    """How the models are reached. These may change when a study is resumed."""

    base_url: str | None = None
    """An OpenAI-compatible endpoint, such as http://localhost:8000/v1. It has no default."""
    api_key_env: str | None = None
    """The environment variable that holds the key. Default: OPENAI_API_KEY, if it is set."""
    max_tokens_total: int | None = None
    """Ask no more once the experiment has spent this many tokens."""
    concurrency: int | None = None
    """Episodes in progress at once. Default: 4."""
    request_timeout: float = 600.0
    """Seconds that one request may take, up to the last byte of its reply."""
    retries: int = 5
    """Further tries of a request after a rate limit, time-out, server error or broken reply."""
    jobs: int = 1
    """Kernels judged at once. Timing always runs alone."""

    def check(self) -> None:
        _at_least(0, retries=self.retries, max_tokens_total=self.max_tokens_total)
        _at_least(1, concurrency=self.concurrency, jobs=self.jobs)
        if not 0 < self.request_timeout < math.inf:
            raise InputError("--request-timeout must be a number of seconds above 0.")


def _at_least(least: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < least:
            raise InputError(f"{flag_of(name)} must be {least} or more.")
