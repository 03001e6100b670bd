"""The seeds that envs are reset with."""

from toys import Counter, config, train


def episode_seeds(run_dir, **settings):
    """The seeds of twelve episodes, four in each of three envs."""
    results = train(config(Counter, envs=3, steps=30, run_dir=run_dir, **settings), iterations=2)
    return [record.seed for result in results for record in result.episodes]


def test_every_episode_of_every_run_has_its_own_seed():
    seeds = episode_seeds("default") + episode_seeds("other", seed=1)

    assert len(set(seeds)) == 24


def test_with_reseeding_off_only_each_envs_first_episode_is_seeded():
    with_reseeding = episode_seeds("with")
    without = episode_seeds("without", rollout={"reseed": False})

    assert without == with_reseeding[:3] + [None] * 9
