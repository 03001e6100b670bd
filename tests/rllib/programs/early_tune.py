"""A Ray 1 program that treats its best checkpoint as text, and asks what its trials need."""

import json
import os

import ray
from ray import tune
from ray.cluster_utils import Cluster
from ray.rllib.agents.ppo import PPOTrainer

large = {"env": "CartPole-v1", "num_workers": 8, "num_gpus": 1}
small = {"env": "CartPole-v1", "num_workers": 0, "train_batch_size": 16, "num_sgd_iter": 1}
output = {}


def count_nodes(info):
    def node(worker):
        return ray.get_runtime_context().get_node_id()

    info["result"]["nodes"] = len(set(info["trainer"].workers.foreach_worker(node)))


ray.init(num_cpus=2, num_gpus=0, include_dashboard=False)
output["own cluster"] = PPOTrainer.default_resource_request(large).required_resources
ray.shutdown()

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "num_gpus": 0, "include_dashboard": False})
try:
    cluster.add_node(num_cpus=1, num_gpus=0)
    ray.init(address=cluster.address)
    output["joined cluster"] = PPOTrainer.default_resource_request(large).required_resources
    # This trial needs both nodes.
    settings = small | {"num_workers": 1, "callbacks": {"on_train_result": count_nodes}}
    analysis = tune.run(PPOTrainer, config=settings, stop={"training_iteration": 1}, checkpoint_at_end=True, verbose=0)
finally:
    ray.shutdown()
    cluster.shutdown()

output["nodes"] = analysis.trials[0].last_result["nodes"]
best = analysis.get_best_checkpoint(analysis.trials[0], "training_iteration", "max")
trainer = PPOTrainer(config=small)
trainer.restore(best + "")
output["best"] = [best.split("/")[-1], os.path.isfile(best), os.path.dirname(best) == best.path, trainer.iteration]
print(json.dumps(output))
