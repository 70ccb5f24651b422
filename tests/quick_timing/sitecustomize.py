"""Makes `run` time in one brief process, however busy the machine is, in every process of a test.

Tests run side by side, so a real timing would be slow and often withheld. Tests of timing itself
put `time_kernel` back.
"""

import sys
from importlib.machinery import PathFinder

GRADING = "kerneljudge.judge.grading"


def time_quickly(trial, fresh_worker):
    from unittest import mock

    from kerneljudge.judge.speed import roofline, speedup
    from kerneljudge.timing.stopping import Pace

    processes = trial.settings.processes
    replicates = speedup.Replicates(processes or 1, allow_disturbed=True)
    if processes is None:
        replicates.pace = lambda *shape: Pace(0.02, warm_up=0.0)
    with (
        mock.patch.object(speedup, "Replicates", return_value=replicates),
        mock.patch.object(speedup, "_qualify"),
        mock.patch.object(roofline, "machine_limits", return_value=None),
    ):
        return speedup.time_kernel(trial, fresh_worker)


class AfterImport:
    """Importing the judge here would load PyTorch into every process."""

    def find_spec(self, name, path, target=None):
        if name != GRADING:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            module.time_kernel = time_quickly

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, AfterImport())
