"""The matches of one suite: who plays whom, and where their results go."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from rollscope.config import Config
from rollscope.evaluation.match_summary import MatchSummary, summarize_match
from rollscope.evaluation.outcome import Evaluation, Played
from rollscope.metrics.ratings import CrossTable, Tally, fit_ratings
from rollscope.metrics.results import Result
from rollscope.workers.evaluation_envs import Suite
from rollscope.workers.evaluation_mapper import Baseline
from rollscope.workers.matches import Match, Player, SeedGames
from rollscope.workers.paired_episodes import TRAINED, PairedEpisode


@dataclass
class Matches:
    """Plays matches in one suite of one evaluation."""

    suite: Suite
    config: Config
    evaluation: Evaluation
    """Gets the games, the videos and the warnings."""
    seeds_for: Callable[[str], Sequence[PairedEpisode]]
    """From an opponent's name to the seeds on which it is played."""
    play: Callable[[Sequence[PairedEpisode], Match], Sequence[SeedGames]]

    def play_against(self, name: str, opponent: Baseline, result: Result) -> Tally:
        """Have the run's own policies play an opponent, and add the keys and the games to `result`."""
        summary = self._summarize(Match(Player(TRAINED, None), Player(name, opponent)), self.seeds_for(name))
        section = f"eval/{self.suite.name}" if self.suite.name else "eval"
        result.update({f"{section}/match/{name}/{key}": value for key, value in summary.keys.items()})

        records = []
        action_logs = {}
        for game in summary.games:
            record = game.result.record
            record.suite = self.suite.name
            record.opponent = name
            records.append(record)
            if game.result.action_log is not None:
                action_logs[record.id] = game.result.action_log
            for attached, values in game.result.metrics.attachments.items():
                result.attachments.setdefault(attached, []).extend(values)
        result.games[name] = records
        env_config = self.config.evaluation_env_config(self.suite.settings)
        self.evaluation.played.append(Played(records, action_logs, env_config))
        return summary.tally

    def play_round_robin(self, opponents: Mapping[str, Baseline], result: Result) -> None:
        """Have the run's policies and all opponents play each other, and add the ratings to `result` too."""
        tallies = {(TRAINED, name): self.play_against(name, opponent, result) for name, opponent in opponents.items()}
        # With `seats`, opponents know only the other roles, and so cannot meet.
        rivals = [] if self.suite.settings.seats else itertools.starmap(Player, opponents.items())
        for player, opponent in itertools.combinations(rivals, 2):
            seeds = [replace(seed, record_video=False) for seed in self.seeds_for(opponent.name)]
            tallies[player.name, opponent.name] = self._summarize(Match(player, opponent), seeds).tally

        for (first, second), tally in tallies.items():
            if tally.games:
                result[f"eval/match/{first}/against/{second}"] = tally.points / tally.games
                result[f"eval/match/{second}/against/{first}"] = 1 - tally.points / tally.games
        ratings = fit_ratings([TRAINED, *opponents], tallies)
        result.update({f"eval/match/{name}/rating": rating for name, rating in ratings.items()})
        result.cross_tables.append(CrossTable.of("match", ratings, tallies))

    def _summarize(self, match: Match, seeds: Sequence[PairedEpisode]) -> MatchSummary:
        played = self.play(seeds, match)
        return summarize_match(match, played, self.config, self.suite.settings, self.evaluation.metrics)
