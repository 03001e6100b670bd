"""A sweep's folder: where each run goes, and the record by which a killed sweep goes on.

sweep.json                  the settings of each setting's folder, and the trials of a search
<setting>/seed-<n>/         an ordinary run
trials/<number>/            a search's run
"""

import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

from rollscope.config import Config
from rollscope.config.encoding import encode_section
from rollscope.errors import ConfigError, shell_word
from rollscope.storage.experiments import is_incidental
from rollscope.storage.files import numbered_names, safe_name, write_atomically
from rollscope.storage.layout import CONFIG
from rollscope.storage.lock import FolderLock
from rollscope.storage.setting_texts import UNSET, setting_texts
from rollscope.sweeps.variations import ChosenValues

RECORD = "sweep.json"
_TRIALS = "trials"
_MAX_NAME_LENGTH = 100


class Trial(TypedDict):
    """One trial of a search."""

    params: dict[str, float]
    """What was drawn for each setting: a number of its range, or a place in its list."""
    state: Literal["running", "complete", "pruned", "failed"]
    score: float | None
    """Signed, so that higher is better. A trial that is not complete has none."""
    curve: list[float | None]
    """The same for training, at each tenth of the run."""
    error: str | None


def is_trial(run: Path, folder: Path) -> bool:
    """Say whether a run is a trial of a search that lies in, or is, some folder."""
    trials = run.parent
    return trials.name == _TRIALS and (trials.parent / RECORD).is_file() and trials.parent.is_relative_to(folder)


class SweepFolder:
    """A sweep's folder, which this process has locked until `close`."""

    def __init__(self, run_dir: Path | None) -> None:
        self.display_path = run_dir.expanduser() if run_dir else _default_path()
        self.path = self.display_path.resolve()
        if (self.path / CONFIG).exists():
            raise ConfigError(f"{self.display_path} is a run, and a sweep needs a folder of its own. Change run_dir.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FolderLock(self.path)
            if not self._lock.acquire(self.path):
                self._lock.release()
                raise ConfigError(f"Another process is running the sweep in {self.display_path}. Let it end first.")
        except OSError as error:
            raise ConfigError(f"Cannot use {self.display_path} as the sweep's folder: {error.strerror}.") from None
        self._record = self._read_record()

    def _read_record(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads((self.path / RECORD).read_bytes())
        except FileNotFoundError:
            return {"settings": {}, "trials": []}
        except (OSError, ValueError) as error:
            self.close()
            raise ConfigError(f"Cannot read {self.display_path / RECORD}: {error}. Choose another run_dir.") from None
        return record

    @property
    def trials(self) -> list[Trial]:
        """The trials so far, in order. Change them in place, and call `save`."""
        trials: list[Trial] = self._record["trials"]
        return trials

    def claim(self, name: str, config: Config, extra_texts: Mapping[str, str] | None = None) -> Path:
        """Return the folder for the runs of one setting. Raises ConfigError if it was made for other settings."""
        # The limits may differ when a sweep is run again. With higher ones, its runs train on.
        texts = setting_texts(encode_section(config) | {"stop": {}})
        texts = {key: text for key, text in texts.items() if not is_incidental(key)} | dict(extra_texts or {})
        folder = self.path / name
        has_runs = folder.is_dir() and any(folder.glob("[!.]*"))
        earlier = self._record["settings"].get(name)
        if has_runs and earlier is None:
            raise ConfigError(f"{self.display_path / name} was not made by a sweep. Choose another run_dir.")
        for key in (earlier | texts) if has_runs else ():
            if earlier.get(key) != texts.get(key):
                raise ConfigError(
                    f"{self.display_path} holds a sweep with other settings: {key} was {earlier.get(key, UNSET)}, and "
                    f"is now {texts.get(key, UNSET)}. Give the same to go on with it, or choose another run_dir."
                )
        self._record["settings"][name] = texts
        self.save()
        folder.mkdir(exist_ok=True)
        return folder

    def claim_trials(self, config: Config, searched: dict[str, str]) -> Path:
        """Return the folder for a search's runs. `searched` describes what is searched, and by what."""
        # A finished trial is not trained again, so later ones must have its seed and its length.
        settings = encode_section(config)
        return self.claim(
            _TRIALS, config, setting_texts({"seed": settings["seed"], "stop": settings["stop"]}) | searched
        )

    def save(self) -> None:
        """Write the record."""
        write_atomically(self.path / RECORD, json.dumps(self._record).encode())

    def again_hint(self) -> str:
        """Return how to go on with the sweep."""
        return f"To go on where it was, run the same sweep again with --run-dir {shell_word(self.display_path)}"

    def close(self) -> None:
        """Release the folder."""
        self._lock.release()


def folder_name(choice: ChosenValues, config: Config) -> str:
    """Return a name such as `ppo.lr=0.001,ppo.epochs=4`. `config` has the choice applied."""
    texts = setting_texts(encode_section(config))
    chosen = {key: [text for name, text in texts.items() if f"{name}.".startswith(f"{key}.")] for key in choice}
    parts = [(key, " ".join(key_texts) or UNSET) for key, key_texts in chosen.items()]
    name = ",".join(f"{safe_name(key)}={safe_name(text)}" for key, text in parts) or "as-given"
    exact = ",".join(f"{key}={text}" for key, text in parts) or name
    if name == exact.lower() and len(name) <= _MAX_NAME_LENGTH:
        return name
    # Other values may give the same safe name, or one that differs only in case.
    return f"{name[:_MAX_NAME_LENGTH]}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"


def _default_path() -> Path:
    paths = (Path("runs", name) for name in numbered_names(f"sweep-{time.strftime('%Y%m%d-%H%M%S')}"))
    return next(path for path in paths if not path.exists())
