"""The ONNX files of a checkpoint's policies: which there are, what they are called, and where they go."""

import os
from collections.abc import Sequence
from pathlib import Path

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, listing
from rollscope.inference import export
from rollscope.inference.actor import greedy_actor
from rollscope.policies.kinds import restore_policy
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.files import numbered_names, output_path, safe_name

_SUFFIX = ".onnx"


def export_checkpoint(
    checkpoint: Checkpoint, policy: str | None, output: Path | None, *, unity: bool, trust_code: bool
) -> dict[Path, export.OnnxFile]:
    """Write the files of a checkpoint, and return them by path. If one is refused, none is written.

    Args:
        checkpoint: Holds the policies.
        policy: The policy's id. None stands for the only learned one, or with `unity`, for all learned ones.
        output: A file or a folder. None stands for the run folder.
        unity: Whether to write the form that Unity ML-Agents loads.
        trust_code: Lets the checkpoint run code that lies outside the user's project and installed packages.
    """
    names = checkpoint.learned_ids if policy is None else [checkpoint.pick(policy)]
    if len(names) > 1 and not unity:
        raise ConfigError(f"{checkpoint.path} has learnt the policies {listing(names)}. Say which with --policy.")

    files = {}
    for name, path in _paths(checkpoint, names, output, unity=unity).items():
        try:
            files[path] = file_of(checkpoint, name, checkpoint.model(name, trust_code=trust_code), unity=unity)
        except ConfigError as error:
            if len(names) > 1:
                error.add_note(f"That is the policy {name!r}. No file was written. --policy exports one of the others.")
            raise
    export.write_files(files)
    return files


def file_of(checkpoint: Checkpoint, name: str, model: ModelConfig, *, unity: bool) -> export.OnnxFile:
    """Return the checked file of one of a checkpoint's policies, which is built by the settings `model`."""
    policy = restore_policy(checkpoint.snapshot(name, model=model))
    source = export.Source(policy, checkpoint.masks_in_info(name), export.preprocessing_in(checkpoint.settings))
    return export.make_file(source, greedy_actor, unity=unity)


def file_names(policy_ids: Sequence[str]) -> dict[str, str]:
    """Return a file name for each policy, after its id. They differ even where the system ignores case."""
    names: dict[str, str] = {}
    taken = set()
    for policy in sorted(policy_ids):
        stem = next(stem for stem in numbered_names(safe_name(policy)) if stem.casefold() not in taken)
        taken.add(stem.casefold())
        names[policy] = stem + _SUFFIX
    return names


def _paths(checkpoint: Checkpoint, names: Sequence[str], output: Path | None, *, unity: bool) -> dict[str, Path]:
    by_id = file_names(checkpoint.policy_ids)
    if not unity:
        # The prefix keeps it from replacing the same policy's file for Unity.
        is_only_learned = checkpoint.learned_ids == names
        by_id = {name: f"policy{_SUFFIX}" if is_only_learned else f"policy-{by_id[name]}" for name in names}
    if output is not None and unity and output.suffix.lower() != _SUFFIX and not os.path.isfile(output):
        return {name: output.expanduser() / by_id[name] for name in names}
    paths = {name: output_path(output, checkpoint.run, by_id[name]) for name in names}
    if len(set(paths.values())) < len(paths):
        raise ConfigError(
            f"Each of the behaviours {listing(names)} needs a file. Give --output a folder, or pick one with --policy."
        )
    return paths
