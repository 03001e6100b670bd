"""A truth value that can also be called."""


class Flag(int):
    """A truth value that RLlib offers as a method in some releases, and as a property in others."""

    def __call__(self) -> bool:
        return bool(self)
