"""What an adapter that wraps another passes on."""

from rollscope.envs.adapters.base import Adapter, AdapterWrapper


class Endless(Adapter):
    def never_ends(self):
        return True


def test_wrappers_pass_on_that_an_env_never_ends():
    assert AdapterWrapper(AdapterWrapper(Endless(None))).never_ends()


def test_a_wrapped_env_may_end_by_default():
    assert not AdapterWrapper(Adapter(None)).never_ends()
