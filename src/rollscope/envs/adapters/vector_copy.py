"""The adapter for one copy inside a Gymnasium vector env."""

from collections.abc import Hashable
from typing import Any

from gymnasium.vector import VectorEnv

from rollscope.envs import headless
from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.envs.rendering import current_frame, render_undisturbed
from rollscope.spaces import Spaces, as_gymnasium
from rollscope.utils.imports import parameters


class VectorCopy(Adapter):
    """Answers for one copy's spaces and pictures. It has no `reset` or `step`: `VectorPool` does those for all copies.

    Its `env` is the sub-env if the vector env has it in this process, and otherwise the vector env itself.
    """

    kind = "Gymnasium vector env"
    multi_agent = False

    def __init__(self, vector: VectorEnv, index: int) -> None:
        sub_envs = getattr(vector.unwrapped, "envs", None)
        super().__init__(sub_envs[index] if sub_envs else vector)
        self._vector = vector
        self._index = index
        self._spaces = Spaces(as_gymnasium(vector.single_observation_space), as_gymnasium(vector.single_action_space))

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {ANY_AGENT: self._spaces}

    def spaces(self, agent: Hashable) -> Spaces:
        return self._spaces

    def render(self) -> Any:
        has_sub_env = self.env is not self._vector
        if has_sub_env:
            headless.ask_for_arrays(self.env.unwrapped)
            return super().render()
        rendered = render_undisturbed(self._vector, self._render_through_vector)
        return current_frame(rendered, getattr(self._vector, "render_mode", None))

    def _render_through_vector(self) -> Any:
        render: Any = self._vector.render
        # EnvPool draws only the copies that it is asked for.
        if "env_ids" in parameters(render):
            return render(env_ids=[self._index])[0]
        frames = render()
        return None if frames is None else frames[self._index]

    def close(self) -> None:
        # The copies share one vector env, which must be closed only once.
        if self._index == 0:
            self._vector.close()
