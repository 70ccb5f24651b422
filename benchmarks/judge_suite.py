"""Cases a second on the whole OpInfo suite, beside a peer.

The peer's command must judge its own OpInfo suite, on the CPU in float32, and end its output with
the number of cases. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile

from measuring import KERNELJUDGE, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peer", required=True, help="the peer's command")
peer = measure(shlex.split(parser.parse_args().peer), watch_memory=True)
peer_cases = int(peer.output.split()[-1])
print(f"peer: {peer_cases} cases in {peer.seconds:.1f} s, {peer.peak_mib:.0f} MiB")

met = []
with tempfile.TemporaryDirectory() as folder:
    command = [*KERNELJUDGE, "run", "aten", "--suite", "opinfo", "--no-timing", "--json"]
    for cache, target in (("cold", 1), ("warm", 6)):
        ours = measure(command, True, cwd=folder, env=os.environ | {"KERNELJUDGE_CACHE": folder})
        cases = sum(task["total"] for task in json.loads(ours.output)["tasks"])
        speed = (cases / ours.seconds) / (peer_cases / peer.seconds)
        memory = ours.peak_mib / peer.peak_mib
        print(
            f"{cache}: {cases} cases in {ours.seconds:.1f} s, {speed:.2f}x the peer's rate "
            f"(target {target}x); {ours.peak_mib:.0f} MiB, {memory:.2f}x the peer's (1x)"
        )
        met.append(speed >= target and memory <= 1)
sys.exit(not all(met))
