"""Holding the times that another process claims against our own clock."""

# Preparing a call costs an honest process about what it costs a clean one.
_OVERHEADS = 3.0


def hides_time(claimed: float, unclaimed: float, usual: float, latency: float) -> bool:
    """Whether calls said to take `claimed` seconds kept us waiting too long beyond that.

    `usual` is what a clean process leaves unclaimed, and `latency` what a message may take.
    """
    return unclaimed > claimed + _OVERHEADS * usual + latency
