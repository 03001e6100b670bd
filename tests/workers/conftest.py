import pytest
from worker_checks import child_processes, living


@pytest.fixture(autouse=True)
def no_process_is_left(request):
    before = child_processes()
    yield
    # A Ray cluster keeps idle processes from one test to the next.
    if request.node.get_closest_marker("ray") is None:
        assert not living(child_processes() - before)
