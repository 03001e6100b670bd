"""The Ray backend, on a real two-node cluster that stays on loopback (see tests/conftest.py)."""

import os
from pathlib import Path

import pytest
import ray
from games import Highest, high, low
from leagues import check_rotation
from ray.cluster_utils import Cluster
from toys import Counter, config, train
from worker_checks import (
    HookChecks,
    check_cartpole_is_learnt_while_workers_die,
    check_fault_is_explained,
    run_with_hooks,
)

import rollscope as rs

pytestmark = pytest.mark.xdist_group("ray")
RAY = {"backend": "ray", "workers": 2}
NODE = {"num_cpus": 2, "object_store_memory": 100 * 2**20}
SIM = """
import gymnasium

def Sim():
    with open("length.txt") as file:
        return gymnasium.make("Pendulum-v1", max_episode_steps=int(file.read()))
"""


def test_rollscope_never_starts_a_cluster():
    with pytest.raises(rs.ConfigError, match="never starts one"):
        rs.Trainer(config(Counter, envs=2, rollout=RAY))
    assert not ray.is_initialized()


@pytest.mark.slow
@pytest.mark.ray
class TestOnACluster(HookChecks):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def cluster(cls):
        cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
        try:
            cluster.add_node(**NODE, resources={"simulator": 2})
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()

    @pytest.fixture
    def rollout(self, cluster):
        return RAY | {"ray_address": cluster.address}

    @pytest.mark.parametrize("workers", [0, 1])
    def test_a_sweep_runs_on_the_cluster(self, rollout, workers):
        class OnRay(Counter):
            def step(self, action):
                obs, _, *rest = super().step(action)
                is_in_actor = ray.is_initialized() and ray.get_runtime_context().get_actor_id() is not None
                return obs, float(is_in_actor), *rest

        settings = config(OnRay, run_dir="sw", stop={"iterations": 1}, rollout=rollout | {"workers": workers})

        (group,) = rs.sweep(settings, seeds=2, episodes=1).groups

        assert [rs.load_run(run).metrics[0]["train/return/mean"] for run in group.runs] == [5, 5]

    @pytest.fixture(scope="class")
    @classmethod
    def hooked_run(cls, cluster, tmp_path_factory):
        return run_with_hooks(tmp_path_factory.mktemp("hooks") / "run", **RAY, ray_address=cluster.address)

    def test_the_nodes_stay_on_loopback(self, hooked_run):
        assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}

    def test_policies_come_and_go(self, rollout):
        check_rotation(**rollout)

    def test_overlap_gives_what_it_gives_locally(self, rollout):
        def returns(name, **where):
            settings = config("CartPole-v1", envs=2, steps=200, run_dir=name, rollout={**where, "overlap": True})
            return [result["train/return/mean"] for result in train(settings.replace(evaluation={"every": 2}), 4)]

        assert returns("ray", **rollout) == returns("local")

    def test_a_clone_learns_by_self_play_with_a_replay_buffer(self, rollout):
        settings = rs.Config(
            env=Highest,
            algorithm="dqn",
            rollout=rollout,
            imitate={"source": high, "steps": 200},
            self_play={"every": 1, "keep": 1},
            evaluation={"every": 3, "opponents": {"low": low}},
        )

        result = train(settings.replace(model={"hidden": [8]}, progress=False), 3)[-1]

        assert result["eval/match/low/wins"] == 10 and result["train/policy/past:default/return/count"] > 30

    def test_relative_paths_mean_the_same_on_a_node_that_shares_the_folder(self, rollout):
        Path("shared_sim.py").write_text(SIM)
        Path("length.txt").write_text("4")

        (result,) = train(config("shared_sim.py:Sim", envs=2, rollout=rollout))

        assert result["train/length/mean"] == 4

    def test_a_file_of_the_trainers_is_found_in_an_uploaded_working_dir(self, cluster):
        Path("uploaded_sim.py").write_text(SIM)
        Path("length.txt").write_text("3")

        ray.shutdown()
        ray.init(address=cluster.address, runtime_env={"working_dir": "."})
        try:
            trainer = rs.Trainer(config(f"{Path('uploaded_sim.py').resolve()}:Sim", envs=2, rollout=RAY))
            Path("uploaded_sim.py").unlink()
            with trainer:
                assert trainer.evaluate(episodes=2)["eval/length/mean"] == 3
                assert os.getcwd() not in trainer.for_each_env(lambda env: os.getcwd())
        finally:
            ray.shutdown()

    def test_resources_place_the_workers(self, rollout):
        with rs.Trainer(config(Counter, envs=2, rollout=rollout | {"resources": {"simulator": 1}})) as trainer:
            nodes = trainer.for_each_env(lambda env: ray.get_runtime_context().get_node_id())

        assert set(nodes) == {node["NodeID"] for node in ray.nodes() if "simulator" in node["Resources"]}

    @pytest.mark.parametrize(
        ("how", "error_class", "phrases"),
        [
            ("raise", ValueError, ["bad wheel", "worker 2, env 1", "step 7"]),
            ("exit", rs.WorkerError, ["Worker 2 died"]),
            ("hang", rs.EnvTimeoutError, ["step() of env 1"]),
            ("freeze", rs.EnvTimeoutError, ["step() of env 1 on worker 2"]),
        ],
    )
    def test_a_fault_is_explained(self, rollout, how, error_class, phrases):
        check_fault_is_explained(error_class, phrases, rollout | {"timeout_s": 2}, how=how)

    @pytest.mark.parametrize("death", [ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError])
    def test_a_worker_that_ray_itself_ends_is_restarted(self, rollout, death, monkeypatch):
        """Ray's memory monitor watches the whole machine, so its report is given here without filling the memory."""
        real_get = ray.get

        def report_once(reference, **options):
            monkeypatch.setattr(ray, "get", real_get)
            raise death("The node is out of memory.")

        with rs.Trainer(config(Counter, envs=2, rollout=rollout | {"max_restarts": 1})) as trainer:
            trainer.train()
            monkeypatch.setattr(ray, "get", report_once)
            result = trainer.train()

        assert (result["restarts"], result["env_steps"], result["train/return/mean"]) == (1, 20, 15)

    def test_cartpole_is_learnt_while_nodes_are_removed(self, cluster, rollout):
        def replace_node(trainer):
            (node,) = cluster.worker_nodes
            cluster.remove_node(node, allow_graceful=trainer.iteration > 8)
            cluster.add_node(**NODE, resources={"simulator": 2})

        check_cartpole_is_learnt_while_workers_die(replace_node, **rollout, resources={"simulator": 1})
