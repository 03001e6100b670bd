"""The ids of a policy's past copies in self-play, such as `past:default@40` for that of iteration 40."""

_PREFIX = "past:"


def copy_name(policy: str, iteration: int) -> str:
    """Return the id of the copy that is taken of a policy after an iteration."""
    return f"{_PREFIX}{policy}@{iteration}"


def is_copy(name: str) -> bool:
    """Say whether an id is that of a past copy."""
    return name.startswith(_PREFIX) and "@" in name


def original_of(name: str) -> str:
    """Return the id of the policy that a copy was taken of. Any other id is returned as it is."""
    return short_name(name).rpartition("@")[0] if is_copy(name) else name


def pool_of(name: str) -> str:
    """Return the one name, such as `past:default`, for all copies of a policy. Any other id is returned as it is."""
    return name.rpartition("@")[0] if is_copy(name) else name


def short_name(name: str) -> str:
    """Return what tables call a copy, such as `default@40`."""
    return name.removeprefix(_PREFIX)
