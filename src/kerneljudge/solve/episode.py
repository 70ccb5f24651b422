"""One model working on one kernel. Each step is saved, so a resumed episode repeats none."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kerneljudge.api.judge.feedback import feedback
from kerneljudge.api.judge.judges import Judges
from kerneljudge.solve.budget import Budget, estimate
from kerneljudge.solve.chat import Chat, Messages, ServerFailure, characters
from kerneljudge.solve.episode_plan import PlannedEpisode
from kerneljudge.solve.study import Study
from kerneljudge.store.episodes import Attempt, Graded, Reply

_USUAL_REPLY = 4096  # tokens set aside for a reply whose length has no limit


@dataclass
class Player:
    study: Study
    chats: dict[str, Chat]
    budget: Budget
    judges: Judges
    save: Callable[[PlannedEpisode], None]

    async def play(self, plan: PlannedEpisode) -> None:
        """Play an episode to its end. It stays owed on ServerFailure, Exhausted or JudgeError."""
        attempts = plan.episode.attempts
        while not self._over(attempts):
            if attempts and attempts[-1].seen is None:
                await self._review(plan, attempts[-1])
            else:
                attempts.append(Attempt(await self._ask(plan)))
            self.save(plan)
        # After the last reply, so that nothing of these grades can reach the model.
        for attempt in attempts:
            if attempt.seen and attempt.seen.passed and attempt.final is None:
                attempt.final = await self._graded(plan, attempt, timed=True)
                self.save(plan)
        plan.episode.done, plan.episode.reason = True, None

    def _over(self, attempts: list[Attempt]) -> bool:
        if not attempts or not (seen := attempts[-1].seen):
            return False
        design = self.study.design
        return len(attempts) >= design.attempts or (seen.passed and not design.improve)

    async def _ask(self, plan: PlannedEpisode) -> Reply:
        messages = plan.messages()
        try:
            return await self._request(plan, messages)
        except ServerFailure as failure:
            if not failure.maybe_too_long or len(messages) <= 3:
                raise
        # Servers share no code for a full context. The task and the last exchange may still fit.
        return await self._request(plan, [messages[0], *messages[-2:]])

    async def _request(self, plan: PlannedEpisode, messages: Messages) -> Reply:
        chat = self.chats[plan.setup.model.name]
        most = estimate(characters(messages)) + (chat.longest_reply or _USUAL_REPLY)
        async with self.budget.request(most):
            try:
                reply = await chat.ask(messages, plan.setup.temperature)
            except ServerFailure as failure:
                if failure.billed:
                    plan.episode.wasted.append(failure.billed)
                    self.budget.charge(failure.billed.charged)
                raise
            self.budget.charge(reply.charged)
        return reply

    async def _review(self, plan: PlannedEpisode, attempt: Attempt) -> None:
        design = self.study.design
        another = len(plan.episode.attempts) < design.attempts
        score_is_read = another and design.improve and not design.hide_score
        attempt.seen = await self._graded(plan, attempt, timed=score_is_read)
        attempt.feedback = feedback(attempt.seen.record, score=not design.hide_score)

    async def _graded(self, plan: PlannedEpisode, attempt: Attempt, timed: bool) -> Graded:
        untimed = self.study.settings.no_timing or not timed
        settings = replace(self.study.settings, seed=None, no_timing=untimed).resolved()
        task = plan.submission(attempt)
        record = await self.judges.awaited(partial(self.judges.verdict_on, task, settings))
        assert settings.seed is not None
        return Graded(settings.seed, record)
