"""What a trial asks of Ray."""

from collections import Counter
from typing import Any

from rollscope.errors import import_extra
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.translation import worker_resources


def resources_for(config: AlgorithmConfig) -> Any:
    """Return the `PlacementGroupFactory` for a trial and its workers.

    If they fit one node they ask for one bundle, and the workers are local processes. Otherwise they ask for a bundle
    each, as in RLlib, so that the cluster can grow. A cluster that this program started cannot, and there the request
    is cut to what it has.
    """
    tune: Any = import_extra("ray.tune", "ray", "Tuning")
    import ray

    main_bundle = {"CPU": config.num_cpus_for_main_process, "GPU": config.num_gpus or config.num_gpus_per_learner}
    worker_bundles = [worker_resources(config)] * (config.num_env_runners + config.evaluation_num_env_runners)
    total: Counter[str] = Counter()
    for bundle in [main_bundle, *worker_bundles]:
        total.update(bundle)

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]] if ray.is_initialized() else [total]
    # For each node: as much of the request as it can meet.
    offers = [{name: min(count, node.get(name, 0)) for name, count in total.items()} for node in nodes]
    fits_one_node = total in map(Counter, offers)
    if not fits_one_node and _can_grow(ray):
        return tune.PlacementGroupFactory([main_bundle, *(bundle for bundle in worker_bundles if any(bundle.values()))])
    largest = max(offers, key=lambda offer: (offer["GPU"], sum(offer.values())))
    return tune.PlacementGroupFactory([largest if any(largest.values()) else {"CPU": 1}])


def _can_grow(ray: Any) -> bool:
    """Say whether the cluster was there before this program, and so may have an autoscaler."""
    node = ray._private.worker._global_node  # noqa: SLF001 (Ray has no public way to ask)
    return node is None or not node.is_head()
