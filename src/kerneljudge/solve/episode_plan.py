"""A planned episode: who works on what, and the conversation so far."""

from dataclasses import dataclass, replace

from kerneljudge.api.judge.assignment import Assignment
from kerneljudge.api.judge.replies import last_code_block
from kerneljudge.core.records import Kernel, Task
from kerneljudge.errors import InputError
from kerneljudge.solve.study import Setup, Study
from kerneljudge.store.episodes import Attempt, EpisodeKey, EpisodeRecord

MAX_EPISODES = 1_000_000
_NO_CODE = "the reply holds no fenced code block"
_CUT_OFF = "the reply was cut off at the limit on its length before its code ended; be briefer"
_FIX = "Fix it, and reply with the whole file in one fenced code block."
_FASTER = "Now make it faster, keep it right, and reply with the whole file in one code block."


@dataclass(frozen=True)
class PlannedEpisode:
    setup: Setup
    assignment: Assignment
    episode: EpisodeRecord

    def messages(self) -> list[dict[str, str]]:
        """Each request extends the last, so that a server can cache it. Roles alternate."""
        messages = [{"role": "user", "content": self.episode.prompt}]
        for attempt in self.episode.attempts:
            # Some servers refuse an empty turn.
            messages.append({"role": "assistant", "content": attempt.reply.text or "(nothing)"})
            if attempt.seen:
                request = _FASTER if attempt.seen.passed else _FIX
                messages.append({"role": "user", "content": f"{attempt.feedback}\n\n{request}"})
        return messages

    def submission(self, attempt: Attempt) -> Task:
        reply = attempt.reply
        if code := last_code_block(reply.text, reply.truncated):
            return self.assignment.submission(code, self.setup.language)
        fault = _CUT_OFF if reply.truncated else _NO_CODE
        return replace(self.assignment.task, kernel=Kernel(fault=fault))


def plan_episodes(
    study: Study,
    experiment: str,
    assignments: list[Assignment],
    stored: dict[EpisodeKey, EpisodeRecord],
) -> list[PlannedEpisode]:
    """List the episodes slot by slot, so that a study which stops early is still paired."""
    plans = []
    prompts: dict[tuple[str, str, str], str] = {}
    for slot in range(study.design.slots):
        for assignment in assignments:
            kernel = assignment.task.key.name
            for setup in study.setups:
                same = (kernel, setup.language.name, setup.packet.name)
                if same not in prompts:
                    parts = (setup.packet.text, assignment.prompt(setup.language))
                    prompts[same] = "\n\n".join(filter(None, parts))
                key = EpisodeKey(setup.name(experiment), setup.condition, kernel, slot)
                episode = stored.get(key) or EpisodeRecord(key, prompts[same])
                plans.append(PlannedEpisode(setup, assignment, episode))
    return plans


def check_size(study: Study, kernels: int) -> None:
    count = study.design.slots * len(study.setups) * kernels
    if count > MAX_EPISODES:
        raise InputError(f"That is {count:,} episodes, past the limit of {MAX_EPISODES:,}.")
