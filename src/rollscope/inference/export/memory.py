"""What a file carries from one step to the next, as one vector that is all zeros at the start of a life."""

import numpy as np

from rollscope.inference.export.graph import Graph, Value
from rollscope.inference.export.network import initial_state_for_acting
from rollscope.inference.export.samples import SampleMaker
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import VECTOR, choices, is_one_hot

_TRIAL_ROWS = 64


def _reads(policy: NetworkPolicy, part: str) -> bool:
    """Say whether the previous "action" or "reward" has any effect. An RLlib model gets both, and seldom uses them."""
    if policy.previous is None or part not in policy.config.previous:
        return False
    if policy.config.module is None:
        return True

    prepared = policy.prepare_for_acting(policy.encode_for_acting(SampleMaker(policy).draw(_TRIAL_ROWS).observations))
    state = np.tile(policy.initial_state, (_TRIAL_ROWS, 1)) if policy.initial_state.size else None
    usual = policy.network.act(prepared, state)
    entries = prepared[VECTOR][:, policy.layout.span_of_spare(getattr(policy.previous, part))]
    # NaN shows even where a weight happens to be zero, and other numbers show where only the largest counts.
    for values in (np.nan, np.random.default_rng(0).normal(size=entries.shape)):
        entries[...] = values
        try:
            changed = policy.network.act(prepared, state)
        except Exception:
            return True
        if not np.array_equal(changed.dist_inputs, usual.dist_inputs) or not _are_same(changed.state, usual.state):
            return True
    return False


def _are_same(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    return one is None or other is None or np.array_equal(one, other)


class Memory:
    """Lays out that vector: the network's recurrent state, the previous action as it was sampled, and a flag.

    Each part is there only if the policy needs it. The flag is 1 once a life has begun. It lets zeros stand for an
    initial state that is not zeros, and keeps the reward of an earlier life from being read.
    """

    def __init__(self, policy: NetworkPolicy) -> None:
        self._policy = policy
        self._initial_state = initial_state_for_acting(policy)
        self.reads_reward = _reads(policy, "reward")
        self._reads_action = _reads(policy, "action")
        self._has_flag = self.reads_reward or bool(self._initial_state.any())

        self._action_start = self._initial_state.size
        self._flag_start = self._action_start + (policy.actions.size if self._reads_action else 0)
        self.size = self._flag_start + int(self._has_flag)
        """The vector's length, which is 0 if the policy remembers nothing."""

    def network_state(self, graph: Graph, memory: Value | None) -> Value | None:
        """Return the network's recurrent state, if it has one."""
        if memory is None or not self._initial_state.size:
            return None
        state = graph.columns(memory, slice(0, self._action_start))
        if not self._initial_state.any():
            return state
        return graph.add("Where", self._has_begun(graph, memory), state, self._initial_state)

    def previous_step(self, graph: Graph, memory: Value | None, reward: Value | None, rows_like: Value) -> list[Value]:
        """Return the entries that `PreviousStep` writes.

        Args:
            graph: Gets the nodes.
            memory: The vector, if the policy remembers anything.
            reward: Shape [batch], if the policy reads it.
            rows_like: Any value, for the size of the batch.
        """
        previous = self._policy.previous
        if previous is None:
            return []
        entries = []
        if memory is not None and self._reads_action:
            entries += self._previous_action(graph, memory)
        elif action_width := previous.action.stop - previous.action.start:
            entries.append(graph.zeros(rows_like, action_width))
        if memory is not None and reward is not None:
            has_begun = self._has_begun(graph, memory)
            entries.append(graph.add("Where", has_begun, graph.flatten(reward), np.zeros(1, np.float32)))
        elif "reward" in self._policy.config.previous:
            entries.append(graph.zeros(rows_like, 1))
        return entries

    def _previous_action(self, graph: Graph, memory: Value) -> list[Value]:
        entries = []
        for field in self._policy.actions.fields:
            span = slice(self._action_start + field.span.start, self._action_start + field.span.stop)
            sampled = graph.columns(memory, span)
            if is_one_hot(field.space):
                counts, _ = choices(field.space)
                sampled = graph.one_hot(sampled, counts, np.zeros_like(counts))
            entries.append(sampled)
        return entries

    def after_step(self, graph: Graph, memory: Value, network_state: Value | None, sampled: Value | None) -> Value:
        """Return the next vector, given the network's next state and the action that was chosen."""
        parts = [] if network_state is None else [network_state]
        if self._reads_action:
            assert sampled is not None
            parts.append(sampled)
        if self._has_flag:
            parts.append(graph.add("Max", self._flag(graph, memory), np.ones(1, np.float32)))
        return graph.join(parts)

    def _flag(self, graph: Graph, memory: Value) -> Value:
        return graph.columns(memory, slice(self._flag_start, self.size))

    def _has_begun(self, graph: Graph, memory: Value) -> Value:
        return graph.add("Greater", self._flag(graph, memory), np.zeros(1, np.float32))
