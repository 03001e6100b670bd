"""An env that needs secrets. In a test's own module it would be pickled by value, with the globals that it reads."""

from rllib.kit import Steps

SECRET = "made-up-s3cr3t"
SETTINGS = {
    "api_token": SECRET,
    "db": {"url": f"postgres://me:{SECRET}@host/db", "pool": 4},
    "arguments": ["--licence-key", SECRET],
}


class Service(Steps):
    def __init__(self, settings):
        super().__init__({})
        assert {name: settings[name] for name in SETTINGS} == SETTINGS
