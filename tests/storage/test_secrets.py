"""No file and no logger gets a secret."""

import shutil
from pathlib import Path

import pytest
from toys import Counter, command, config

import rollscope as rs

SECRET = "made-up-s3cr3t"
SECRET_ENV_CONFIG = {
    "api_token": SECRET,
    "db": {"url": f"postgres://me:{SECRET}@host/db", "Password": SECRET},
    "credentials": ["me", SECRET],
    "headers": {"X-Api-Key": SECRET},
    "arguments": ["--licence-key", SECRET],
}
ENV_THAT_TAKES_A_PASSWORD = """
import toys

def make(password):
    assert type(password) is str
    return toys.Counter()
"""
TRAIN_WITH_PASSWORD = (
    "train service.py:make --run-dir run --rollout.envs 1 --rollout.batch-steps 10 --stop.iterations 1 "
    f"--env-config.password {SECRET} --loggers wandb"
)


class Service(Counter):
    """Shows its settings in every info."""

    def __init__(self, **settings):
        super().__init__()
        self.settings = settings

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        return obs, reward, terminated, truncated, {"settings": self.settings}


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


def files_with_secret(folder="run"):
    return [path for path in Path(folder).rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.fixture
def run_with_secrets():
    """Make ./run, with secrets in its settings, its infos, its results and a callback's state."""
    Spy.seen.clear()
    settings = config(
        Service,
        Notify(SECRET),
        env_config=SECRET_ENV_CONFIG,
        loggers=[Spy],
        step_log={"every": 1},
        evaluation={"every": 1, "episodes": 1},
    )
    with rs.Trainer(settings) as trainer:
        trainer.train()
        trainer.save("run/named")


def test_no_file_gets_a_secret(run_with_secrets):
    rs.write_report("run")
    rs.load_run("run").to_csv("steps")

    assert files_with_secret() == []


def test_no_logger_gets_a_secret(run_with_secrets):
    assert len(Spy.seen) == 2
    assert SECRET not in repr(Spy.seen)


def test_the_rest_of_a_url_with_a_password_is_recorded(run_with_secrets):
    assert "postgres://me:(hidden)@host/db" in Path("run/config.toml").read_text()


@pytest.mark.parametrize("open_run", [rs.Trainer.resume, rs.evaluate, rs.replay])
def test_whatever_makes_the_env_again_asks_for_the_secrets(run_with_secrets, open_run):
    with pytest.raises(rs.ConfigError, match=r"records no secret.*env_config\.api_token.*env_config\.db\.url"):
        open_run("run")


def test_a_run_resumes_with_new_secrets_and_then_replays_with_the_old(run_with_secrets):
    notify = Notify("rotated")
    env_config = SECRET_ENV_CONFIG | {"api_token": "new"}

    with rs.Trainer.resume("run", env_config=env_config, callbacks=[notify], loggers=[]) as trainer:
        assert trainer.train()["iteration"] == 2
        assert notify.bot_token == "rotated"
    assert rs.replay("run", env_config=SECRET_ENV_CONFIG).length == 5


@pytest.fixture(scope="module")
def project_trained_by_command(tmp_path_factory):
    """A folder with an env that takes a password, and a run that was given it in a flag and logged to W&B."""
    project = tmp_path_factory.mktemp("project")
    (project / "service.py").write_text(ENV_THAT_TAKES_A_PASSWORD)
    assert command(TRAIN_WITH_PASSWORD, cwd=project).returncode == 0
    return project


@pytest.mark.slow
def test_a_secret_in_a_flag_reaches_neither_the_run_nor_wandb(project_trained_by_command):
    run = project_trained_by_command / "run"

    assert files_with_secret(run) == []
    assert list((run / "wandb").glob("offline-run-*"))


@pytest.mark.slow
def test_the_resume_command_names_the_flag_for_a_secret(project_trained_by_command):
    done = command("resume run --stop.iterations 2", cwd=project_trained_by_command)

    assert "--env-config.password VALUE" in done.stderr


@pytest.mark.slow
def test_a_password_of_digits_in_a_flag_stays_text(project_trained_by_command):
    resume = "resume run --stop.iterations 2 --env-config.password 1234 --loggers none"

    assert command(resume, cwd=project_trained_by_command).returncode == 0


def test_the_report_of_an_older_run_hides_its_secrets():
    shutil.copytree(Path(__file__).parent.parent / "fixtures/format-1", "old")
    file = Path("old/config.toml")
    secrets = f'[env_config]\napi_key = "{SECRET}"\nfeed = "https://host/x?a=1&token={SECRET}"\nspeed = "fast"'
    file.write_text(file.read_text().replace("[env_config]", secrets, 1))

    page = rs.write_report("old").read_text("utf-8")

    assert SECRET not in page
    assert "env_config.api_key" in page
    assert '"fast"' in page
