"""Why a run does not learn: the work of `rollscope diagnose`.

- `findings`, `outcome`: one finding, and all that a diagnosis returns.
- `logs`: the findings that need only `metrics.jsonl`. It keeps a `history`, and reads it with `progress` and
  `learner_signs`. These import no env, and none of a run's code.
- `saved_run`: `rs.diagnose`. It opens a `lab`, in which `players` play episodes within a budget.
- `examination`: the order of the experiments, which are in `env_tests`, `policy_tests` and `input_tests`.
- `comparisons`, `dependence`: their statistics.

To add a kind of finding, give it a place in `findings.KINDS`, a test that plants it, and a row in `docs/diagnose.md`.
"""
