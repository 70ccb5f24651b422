"""Running a study: every episode that is owed, a few at a time."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from kerneljudge.api.judge.judges import Judges
from kerneljudge.api.judge.languages import check_usable
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.solve.budget import Budget, Exhausted
from kerneljudge.solve.chat import Chat, ServerFailure
from kerneljudge.solve.episode import Player
from kerneljudge.solve.episode_plan import PlannedEpisode, check_size, plan_episodes
from kerneljudge.solve.experiments import open_experiment, sole_player
from kerneljudge.solve.options import DEFAULT_CONCURRENCY
from kerneljudge.solve.saving import Saver
from kerneljudge.solve.study import Study
from kerneljudge.solve.summary import EpisodeSummary, Stop, Summary, summarise
from kerneljudge.store.database import open_store
from kerneljudge.store.episodes import load_episodes
from kerneljudge.store.runs import finish_run

OnEpisode = Callable[[EpisodeSummary, int, int], object]  # and how many of how many are over
_FAILURES_IN_A_ROW = 3  # after which a model's server is taken to be down


def solve(study: Study, pool: Judges, store: Path, out: Path, seen: OnEpisode) -> Summary:
    for language in dict.fromkeys(setup.language for setup in study.setups):
        check_usable(language, study.settings.device)
    confined = pool.launch and pool.launch.sandbox
    settings = replace(study.settings, no_sandbox=not confined, no_refusals=True)
    study = replace(study, settings=settings)
    chats = {m.name: Chat(m, study.access, study.design.max_tokens) for m in study.models}
    assignments = pool.assign(study.settings)
    check_size(study, len(assignments))
    with open_store(store, create=True) as connection:
        experiment = open_experiment(
            connection, study, assignments, pool.provenance(study.settings)
        )
        with sole_player(store, experiment):
            stored = load_episodes(connection, experiment.run)
            plans = plan_episodes(study, experiment.name, assignments, stored)
            spent = sum(reply.charged for one in stored.values() for reply in one.replies)
            budget = Budget(study.access.max_tokens_total, spent)
            saver = Saver(connection, experiment, study, out)
            owed = [plan for plan in plans if not plan.episode.done]
            # Those that met a failure go last, or a few that always do would stop all the rest.
            owed.sort(key=lambda plan: plan.episode.reason is not None)
            session = _Session(Player(study, chats, budget, pool, saver.save), saver)
            asyncio.run(session.play(owed, seen))
        if all(plan.episode.done for plan in plans):
            finish_run(connection, experiment.run)
    episodes = [summarise(plan, saver.folder(plan)) for plan in plans]
    earlier = len(plans) - len(owed)
    return Summary(experiment.run, experiment.name, episodes, earlier, budget.spent, session.stops)


@dataclass
class _Session:
    player: Player
    saver: Saver
    stops: dict[Stop, str] = field(default_factory=dict)
    _failures: Counter[str] = field(default_factory=Counter)
    _over: int = 0

    async def play(self, plans: list[PlannedEpisode], seen: OnEpisode) -> None:
        async def take(waiting: Iterator[PlannedEpisode]) -> None:
            for plan in waiting:
                started = await self._play(plan)
                self._over += 1
                if started:
                    seen(summarise(plan, self.saver.folder(plan)), self._over, len(plans))

        width, waiting = self.player.study.access.concurrency or DEFAULT_CONCURRENCY, iter(plans)
        try:
            await asyncio.gather(*(take(waiting) for _ in plans[:width]))
        finally:
            for chat in self.player.chats.values():
                await chat.close()

    async def _play(self, plan: PlannedEpisode) -> bool:
        """Play an episode and note what stopped it. Returns False if it was left as it was."""
        model, episode = plan.setup.model.name, plan.episode
        if max(self._failures[model], self._failures[""]) >= _FAILURES_IN_A_ROW:
            return False
        try:
            await self.player.play(plan)
            self._failures[model] = self._failures[""] = 0
        except Exhausted as stop:
            self.stops[Stop.LIMIT] = str(stop)
            if not episode.replies:
                return False
        except ServerFailure as failure:
            self._failures[model] += _FAILURES_IN_A_ROW if failure.refused else 1
            episode.reason = str(failure)
            self.stops[Stop.REFUSED if failure.refused else Stop.SERVER] = episode.reason
        except (JudgeError, InputError) as error:
            self._failures[""] += 1  # replies that cannot be graded are not worth buying
            self.stops[Stop.JUDGE] = episode.reason = str(error).partition("\n")[0]
        self.saver.save(plan)
        return True
