"""The findings of the logs at the end of training, and in the report."""

import json
import re

from toys import Counter, config

import rollscope as rs


class Unpaid(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 0.0, *rest


def test_a_run_that_never_saw_a_reward_is_told_so_as_it_ends_and_in_its_report(capsys):
    with rs.Trainer(config(Unpaid, steps=500, stop={"iterations": 6}, progress=True)) as trainer:
        trainer.fit()

    (finding,) = rs.diagnose("run", budget=0).findings
    page_data = json.loads(re.search('id="data">(.*?)</script>', rs.write_report("run").read_text("utf-8"))[1])
    assert finding.kind == "no_reward"
    assert f"- {finding.headline} {finding.evidence}\n  Try: {finding.advice}" in capsys.readouterr().out
    assert [each["headline"] for each in page_data["runs"][0]["findings"]] == [finding.headline]
