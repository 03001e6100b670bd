import pytest

pytest.register_assert_rewrite("worker_checks")

from worker_checks import child_processes, living  # noqa: E402


@pytest.fixture(autouse=True)
def no_process_is_left(request):
    before = child_processes()
    yield
    # A Ray cluster keeps idle processes from one test to the next.
    if request.node.get_closest_marker("ray") is None:
        assert not living(child_processes() - before)
