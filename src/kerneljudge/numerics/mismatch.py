"""What was wrong with a result, and its one wording. Reports read it without PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mismatch:
    """Values are text, as they may be NaN, infinite or complex. It is stored, in a `Failure`."""

    message: str
    output: str | None = None
    element: tuple[int, ...] | None = None
    got: str | None = None
    due: str | None = None
    error_ulps: float | None = None
    allowed_ulps: float | None = None
    allclose_accepts: bool | None = None  # at atol = rtol = 1e-2, against the reference

    def __str__(self) -> str:
        return self.finding

    @property
    def finding(self) -> str:
        """What was wrong, where, and by how much."""
        text = f"{self.what}; {self.where}" if self.where else self.what
        return f"{text} ({self.ulps_off})" if self.ulps_off else text

    @property
    def what(self) -> str:
        return f"{self.output}: {self.message}" if self.output else self.message

    @property
    def where(self) -> str:
        """Empty where no one element shows the fault."""
        if self.element is None:
            return ""
        return f"at {list(self.element)} got {self.got}, due {self.due}"

    @property
    def ulps_off(self) -> str:
        """Empty where the error has no size."""
        if self.error_ulps is None or self.allowed_ulps is None:
            return ""
        return f"{_count(self.error_ulps)} ULPs off, {_count(self.allowed_ulps)} allowed"


def _count(ulps: float) -> str:
    return f"{ulps:,.1f}" if ulps < 1e9 else f"{ulps:.2g}"
