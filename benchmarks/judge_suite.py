"""Cases a second on the whole OpInfo suite, beside a peer.

The peer's command must judge its own OpInfo suite, on the CPU in float32, and end its output with
the number of cases. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial

from measuring import KERNELJUDGE, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peer", required=True, help="the peer's command")


def measure_apart(command, before=lambda: None, **options):
    """Time in one run and memory in another: watching memory takes a core from the command."""
    before()
    peak = measure(command, watch_memory=True, **options).peak_mib
    before()
    return replace(measure(command, **options), peak_mib=peak)


peer = measure_apart(shlex.split(parser.parse_args().peer))
peer_cases = int(peer.output.split()[-1])
print(f"peer: {peer_cases} cases in {peer.seconds:.1f} s, {peer.peak_mib:.0f} MiB")

met = []
with tempfile.TemporaryDirectory() as folder:
    command = [*KERNELJUDGE, "run", "aten", "--suite", "opinfo", "--no-timing", "--json"]
    variables = os.environ | {"KERNELJUDGE_CACHE": f"{folder}/cache"}
    clear = partial(shutil.rmtree, f"{folder}/cache", ignore_errors=True)
    for cache, target, before in (("cold", 1, clear), ("warm", 6, lambda: None)):
        ours = measure_apart(command, before, cwd=folder, env=variables)
        cases = sum(task["total"] for task in json.loads(ours.output)["tasks"])
        speed = (cases / ours.seconds) / (peer_cases / peer.seconds)
        memory = ours.peak_mib / peer.peak_mib
        print(
            f"{cache}: {cases} cases in {ours.seconds:.1f} s, {speed:.2f}x the peer's rate "
            f"(target {target}x); {ours.peak_mib:.0f} MiB, {memory:.2f}x the peer's (1x)"
        )
        met.append(speed >= target and memory <= 1)
sys.exit(not all(met))
