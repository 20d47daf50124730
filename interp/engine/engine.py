"""The engine: it picks a path for some rows, plans them, and runs the passes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int
from torch import Tensor

from interp.backends.base import Backend, Output, Pass, Transform
from interp.engine.planner import Plan, plan_padded, plan_tree
from interp.engine.rows import Row
from interp.engine.runner import Step, steps
from interp.engine.trial import SHORT, Verdict, require_causal, try_tree
from interp.errors import InterpError
from interp.point import Point
from interp.steering.doses import edits, steered_rows
from interp.steering.intervention import Intervention
from interp.text.encoding import Encoded

_WORTH_A_MASK = 0.9  # a tree must save a tenth of the tokens to make up for losing the causal attention kernel


@dataclass
class Usage:
    """Work done so far. `tokens_given` is what one plain pass per row would have computed."""

    passes: int = 0
    tokens_computed: int = 0
    tokens_given: int = 0


@dataclass(frozen=True)
class Job:
    """Rows made ready to run: each row's path of nodes, and the passes that compute the nodes."""

    paths: list[Int[np.ndarray, " _"]]
    steps: Iterator[Step]

    @property
    def last_nodes(self) -> Int[np.ndarray, " row"]:
        return np.array([path[-1] for path in self.paths])


class Engine:
    """Runs rows on one back end. Use it inside `backend.session()`."""

    def __init__(self, backend: Backend, *, batch_tokens: int | None = None, prefix_tree: bool = True) -> None:
        if batch_tokens is not None and batch_tokens < 1:
            raise InterpError(f"batch_tokens must be at least 1, but is {batch_tokens}.")
        self.backend = backend
        self.batch_tokens = batch_tokens
        self.prefix_tree = prefix_tree
        self.halvings = 0
        self.usage = Usage()
        self.interventions: tuple[Intervention, ...] = ()
        self._verdicts: dict[Hashable, Verdict] = {}

    @property
    def full_budget(self) -> int:
        """Tokens per pass. A GPU needs many to be busy; on a CPU, wider packs only add attention."""
        on_cpu = self.backend.device.type == "cpu"
        return self.batch_tokens or (max(256, self.backend.anatomy.width // 4) if on_cpu else 4096)

    @property
    def budget(self) -> int:
        """The same, halved for each time that the device has run out of memory."""
        return max(1, self.full_budget >> self.halvings)

    def tree_verdict(self, longest: int = 0) -> Verdict:
        """Whether rows of up to `longest` tokens can take the prefix tree. Each trial runs once."""
        anatomy = self.backend.anatomy
        if not self.prefix_tree:
            return Verdict(False, "prefix_tree=False was asked for")
        if anatomy.rope_switch and longest > anatomy.rope_switch:
            return Verdict(False, f"past {anatomy.rope_switch} tokens its position encoding depends on the length")
        if anatomy.slot_limit and longest + self.budget >= anatomy.slot_limit:
            return Verdict(False, f"its attention changes at slot {anatomy.slot_limit}, which a pack could reach")
        verdict = self._tree_trial(SHORT)
        window = anatomy.shortest_window
        if verdict.passed and window and longest > window >= SHORT - 1:
            return self._tree_trial(window + SHORT)
        return verdict

    def verdict(self, name: Hashable, trial: Callable[["Engine"], Verdict]) -> Verdict:
        """The outcome of a trial, which runs once, on an engine with no interventions and no prefix tree."""
        backend = self.backend
        key = (name, backend.dtype, backend.device, backend.refuses_trees())
        if key not in self._verdicts:
            self._verdicts[key] = trial(Engine(backend, prefix_tree=False))
        return self._verdicts[key]

    def rows(self, encoded: Sequence[Encoded], *, continued: bool | Sequence[bool] = False) -> list[Row]:
        """The inputs under the active interventions, each with its dialogue's state if that is of these weights."""
        rows = steered_rows(self.interventions, encoded, continued=continued)
        pasts = [None if row.dialogue is None else row.dialogue.state for row in encoded]
        weights = self.backend.weights_state() if any(pasts) else None
        return [
            replace(row, past=past) if past and past.weights == weights else row
            for row, past in zip(rows, pasts, strict=True)
        ]

    def shortened(self, row: Row, length: int) -> Row:
        """The row without the tokens after `length`, which in a causal model change nothing before them."""
        switch = self.backend.anatomy.rope_switch
        return row.cut(max(length, switch + 1) if switch and len(row) > switch else length)

    def prepare(self, rows: Sequence[Row], *, keep_states: bool = False) -> Job:
        """Plan the rows. With `keep_states`, which needs the prefix tree, each step can hand out keys and values."""
        switch = self.backend.anatomy.rope_switch or np.inf
        sides = [[i for i, row in enumerate(rows) if (len(row) > switch) == beyond] for beyond in (False, True)]
        paths: dict[int, np.ndarray] = {}
        plans = []
        first = 0
        for side in filter(None, sides):
            plan = self._plan([rows[index] for index in side], keep_states)
            paths |= {side[index]: np.where(path < 0, path, path + first) for index, path in plan.paths.items()}
            plans.append((plan, first))
            first += sum(len(pack) for packs in plan.passes for pack in packs)
        passes = (
            replace(step, first=step.first + offset)
            for plan, offset in plans
            for step in steps(plan, self.backend, keep_states=keep_states)
        )
        return Job([paths[index] for index in range(len(rows))], passes)

    def run(
        self, step: Step, reads: Mapping[Point, Transform] | None = None, logits_at: Int[Tensor, " _"] | None = None
    ) -> Output:
        self.usage.passes += 1
        self.usage.tokens_computed += step.ids.numel()
        changes = edits(self.interventions, step.doses, step.ids.device)
        return self.backend.run(Pass(step.ids, step.options, changes, reads or {}, logits_at))

    def _plan(self, rows: list[Row], keep_states: bool) -> Plan:
        tree = plan_tree(rows, self.budget)
        if keep_states:
            return tree
        padded = plan_padded(rows, self.budget)
        longest = max(map(len, rows))
        must_cut = self.halvings > 0 and longest > self.budget  # only a tree can take a row in pieces
        if (must_cut or tree.tokens < _WORTH_A_MASK * padded.tokens) and self.tree_verdict(longest).passed:
            return tree
        if not any(verdict.passed for verdict in self._verdicts.values()):
            self.verdict("causal", lambda plain: require_causal(plain.backend))
        return padded

    def _tree_trial(self, length: int) -> Verdict:
        length = min(length, self.backend.anatomy.context or length)
        return self.verdict(("tree", length), lambda plain: try_tree(plain.backend, length))
