"""No file and no logger gets a secret."""

import shutil
from pathlib import Path

import pytest
from toys import Counter, command, config

import rollscope as rs
from rollscope.utils.redaction import is_secret_name, masked

SECRET = "made-up-s3cr3t"


class Service(Counter):
    def __init__(self, **settings):
        super().__init__()
        self.settings = settings

    def step(self, action):
        return *super().step(action)[:4], {"settings": self.settings}


class Notify(rs.Callback):
    def __init__(self, bot_token):
        self.bot_token = bot_token

    def init_arguments(self):
        return {"bot_token": self.bot_token}

    def state_dict(self):
        return dict(vars(self))

    def on_train_result(self, result):
        result["bot_token"] = self.bot_token


class Spy(rs.Logger):
    seen = []

    def start(self, run):
        self.seen.append(run.settings)

    def log(self, result):
        self.seen.append(result)


def leaks(folder="run"):
    return [path for path in Path(folder).rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_secrets_reach_no_file_and_no_logger_and_a_resume_asks_for_them():
    secrets = {
        "api_token": SECRET,
        "db": {"url": f"postgres://me:{SECRET}@host/db", "Password": SECRET},
        "credentials": ["me", SECRET],
        "headers": {"X-Api-Key": SECRET},
        "arguments": ["--licence-key", SECRET],
    }
    settings = config(Service, Notify(SECRET), env_config=secrets, loggers=[Spy], step_log={"every": 1})
    with rs.Trainer(settings.replace(evaluation={"every": 1, "episodes": 1})) as trainer:
        trainer.train()
        trainer.save("run/named")
    rs.write_report("run")
    rs.load_run("run").to_csv("steps")

    assert not leaks() and len(Spy.seen) == 2 and SECRET not in repr(Spy.seen)
    assert "postgres://me:(hidden)@host/db" in Path("run/config.toml").read_text()
    for call in (rs.Trainer.resume, rs.evaluate, rs.replay):
        with pytest.raises(rs.ConfigError, match=r"records no secret.*env_config\.api_token.*env_config\.db\.url"):
            call("run")
    again = Notify("rotated")
    with rs.Trainer.resume("run", env_config=secrets | {"api_token": "new"}, callbacks=[again], loggers=[]) as trainer:
        assert trainer.train()["iteration"] == 2 and again.bot_token == "rotated"
    assert rs.replay("run", env_config=secrets).length == 5


def test_a_secret_in_a_flag_reaches_neither_the_run_nor_wandb():
    Path("service.py").write_text(
        "import toys\ndef make(password):\n    assert type(password) is str\n    return toys.Counter()"
    )
    small = "--run-dir run --rollout.envs 1 --rollout.batch-steps 10 --stop.iterations 1"

    assert command(f"train service.py:make {small} --env-config.password {SECRET} --loggers wandb").returncode == 0
    assert not leaks() and list(Path("run/wandb").glob("offline-run-*"))
    assert "--env-config.password VALUE" in command("resume run --stop.iterations 2").stderr
    assert command("resume run --stop.iterations 2 --env-config.password 1234 --loggers none").returncode == 0


def test_the_report_of_an_older_run_hides_its_secrets():
    shutil.copytree(Path(__file__).parent.parent / "fixtures/format-1", "old")
    file = Path("old/config.toml")
    secrets = f'[env_config]\napi_key = "{SECRET}"\nfeed = "https://host/x?a=1&token={SECRET}"\nspeed = "fast"'
    file.write_text(file.read_text().replace("[env_config]", secrets, 1))

    page = rs.write_report("old").read_text()

    assert SECRET not in page and "env_config.api_key" in page and '"fast"' in page


@pytest.mark.parametrize(
    "name",
    ["password", "db_passwd", "API_KEY", "apikey", "apiKey", "hf_token", "clientSecret", "aws_secret_access_key"],
)
def test_these_names_are_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["key", "keys", "sort_key", "tokens", "tokenizer", "pad_token", "token_file", "author", "passes", "secretary"],
)
def test_these_names_are_not(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("redis://:p@ss@host:1/0", "redis://:(hidden)@host:1/0"),
        ("Server=a;Password=b c;", "Server=a;Password=(hidden) c;"),
        ("sim --port 1 --api-key=abc --token def", "sim --port 1 --api-key=(hidden) --token (hidden)"),
        (
            'unity:Game?{"additional_args": ["-password", "x"]}',
            'unity:Game?{"additional_args": ["-password", (hidden)]}',
        ),
        ("https://host:8080/a@b?page=2", None),
        ("tokens.py:secret", None),
        ("take the token and run", None),
    ],
)
def test_a_secret_inside_text_is_masked(text, shown):
    assert masked(text) == (shown or text)
