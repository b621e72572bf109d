"""The training loop: steps, logs and checkpoints."""

import logging
import math
import time
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import jax

from eld_jax.errors import InputError
from eld_jax.pipeline import hosts
from eld_jax.progress import track
from train_scorer.config import TrainConfig
from train_scorer.data.batches import stream_batches
from train_scorer.data.split import Split
from train_scorer.folder import RunFolder
from train_scorer.loop import history
from train_scorer.loop.checkpoints import Checkpoints, open_checkpoints
from train_scorer.loop.evaluation import mean_loss
from train_scorer.loop.history import Curves, History
from train_scorer.loop.step import State, Terms, Trainer

log = logging.getLogger(__name__)

_LOGS, _MIN_LOG_STEPS, _MAX_LOG_STEPS = 200, 10, 500
_LOGS_PER_EVALUATION = 10
_EVALUATION_IMAGES = 256
_STEPS_BETWEEN_HOSTS_AGREEING = 10


class _Diverged(InputError):
    pass


class _Step(NamedTuple):
    """`terms` is the loss of `before`. `number` counts the steps of `after`."""

    number: int
    before: State
    after: State
    terms: Terms
    waited: float


class _Window:
    """The steps since the last log entry."""

    def __init__(self) -> None:
        self.terms: Counter[str] = Counter()
        self.steps = self.images = 0
        self.waited = 0.0
        self.start = time.perf_counter()

    def record(self, step: int, past: History) -> None:
        seconds = time.perf_counter() - self.start
        past.add_loss(step, history.TRAINING, {k: v / self.steps for k, v in self.terms.items()})
        past.add(
            step, {history.SPEED: self.images / seconds, history.WAITING: self.waited / seconds}
        )


@dataclass(frozen=True)
class Loop:
    trainer: Trainer
    data: Split
    config: TrainConfig
    checkpoint_seconds: float

    def run(self, first: State, folder: RunFolder) -> tuple[State, Curves]:
        """Train from the last checkpoint, or from `first`, to the last step."""
        with open_checkpoints(folder.checkpoints, folder.mirror) as checkpoints:
            state, curves = checkpoints.restore(first)
            if (done := int(state.step)) > 0:
                log.info("resuming after step %d of %d", done, self.config.steps)
            if done < self.config.steps:
                with closing(
                    History(folder.logs if hosts.is_first() else None, curves, done)
                ) as past:
                    state = self._train(state, checkpoints, past)
        return state, curves

    def _train(self, state: State, checkpoints: Checkpoints, past: History) -> State:
        first, last = int(state.step) + 1, self.config.steps
        log_steps = min(max(last // _LOGS, _MIN_LOG_STEPS), _MAX_LOG_STEPS)
        check_steps = 1 if jax.process_count() == 1 else _STEPS_BETWEEN_HOSTS_AGREEING
        window, saved_at = _Window(), time.monotonic()
        with (
            hosts.stop_requests() as stop,
            track("Training", last - first + 1, unit="steps") as advance,
            closing(self._steps(state)) as steps,
        ):
            for step in steps:
                terms = self._finite(jax.device_get(step.terms), step.number, checkpoints)
                # Only now is `before` known to be good: weights can be finite and their loss not.
                if step.number > first and step.number % check_steps == 0:
                    is_due = time.monotonic() - saved_at >= self.checkpoint_seconds
                    is_due, must_stop = hosts.any_host(is_due, stop.is_set())
                    if is_due or must_stop:
                        checkpoints.save(step.before, past.curves)
                        saved_at = time.monotonic()
                    if must_stop:
                        raise InputError(
                            f"stopped after step {step.number - 1}; the same command resumes"
                        )

                window.terms.update(terms)
                window.steps += 1
                window.images += self.config.batch_at(step.number - 1)[0]
                window.waited += step.waited
                advance(1)
                if step.number % log_steps == 0 and step.number < last:
                    window.record(step.number, past)
                    if step.number % (log_steps * _LOGS_PER_EVALUATION) == 0:
                        self._evaluate(step, checkpoints, past)
                    window = _Window()
            try:
                window.record(last, past)
                self._evaluate(step, checkpoints, past)
            except BaseException as error:
                if not isinstance(error, _Diverged):  # The training itself is done, and is kept.
                    checkpoints.save(step.after, past.curves)
                raise
        checkpoints.save(step.after, past.curves)
        return step.after

    def _steps(self, state: State) -> Generator[_Step]:
        """Each step is handed over once the next has started, so that the devices never idle."""
        start, host = int(state.step), (jax.process_index(), jax.process_count())
        started = None
        with closing(stream_batches(self.data.training, self.config, start, *host)) as batches:
            for number in range(start + 1, self.config.steps + 1):
                asked = time.perf_counter()
                batch = next(batches)
                waited = time.perf_counter() - asked
                after, terms = self.trainer.step(state, batch)
                if started:
                    yield started
                started, state = _Step(number, state, after, terms, waited), after
        assert started is not None
        yield started

    def _evaluate(self, step: _Step, checkpoints: Checkpoints, past: History) -> None:
        model = self.trainer.averaged_model(step.after)
        terms = mean_loss(model, self.data.held_out, _EVALUATION_IMAGES)
        past.add_loss(step.number, history.HELD_OUT, self._finite(terms, step.number, checkpoints))
        training, speed = (past.curves[tag][-1][1] for tag in ("training/loss", history.SPEED))
        log.info(
            "step %d: loss %.5f, held out %.5f, %.0f images/s",
            *(step.number, training, sum(terms.values()), speed),
        )

    @staticmethod
    def _finite(terms: dict, step: int, checkpoints: Checkpoints) -> dict[str, float]:
        if not all(map(math.isfinite, terms.values())):
            good = checkpoints.last_step
            kept = "" if good is None else f"; the checkpoint of step {good} is intact"
            raise _Diverged(
                f"the loss stopped being finite at step {step}{kept}; try a lower --learning-rate"
            )
        return {name: float(value) for name, value in terms.items()}
