"""Running `rollscope watch` in a test."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from rollscope.watch.server import WatchServer

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def start_command(*arguments, **options):
    """Start a `rollscope` command that can import the toys."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-m", "rollscope", *map(str, arguments)]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True, **options)


@contextlib.contextmanager
def serving(*folders, **options):
    """Serve some runs from a thread of this process, and yield the URL."""
    server = WatchServer([Path(folder) for folder in folders], **options)
    try:
        yield server.run_in_background()
    finally:
        server.close()


def fetch(url, body=None, **headers):
    """Return the status and the bytes of an answer. With a `body`, that is posted as JSON."""
    data = None if body is None else json.dumps(body).encode()
    try:
        with _DIRECT.open(urllib.request.Request(url, data, headers)) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def fetch_json(url, body=None):
    status, text = fetch(url, body)
    assert status == 200, text
    return json.loads(text)
