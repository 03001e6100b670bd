// Matches and self-play: the rating and the scores over time, and the latest cross tables.

const CROSS_TABLE_TITLES = { match: "Cross table", self_play: "The pool of self-play" };
const MATCH_SCORE = /^eval\/(.+\/)?match\/[^/]+\/score$/;
const RATING_KEY = "self_play/rating";
const MAX_CROSS_TABLES = 8;

function gamesSection(section) {
  const charts = el(".grid");
  const tables = el(".stack");
  section.append(heading("Games"), el(".stack", charts, tables));
  return (sources) => {
    const ratingCards = sources.filter(({ key }) => key === RATING_KEY).map(ratingCard);
    arrange(charts, ratingCards, sources.filter(({ key }) => MATCH_SCORE.test(key)).map(matchScoreCard));
    const crossTables = shownRuns().flatMap((run) => run.cross_tables.map((crossTable) => [run, crossTable]));
    redraw(
      tables,
      crossTables.slice(0, MAX_CROSS_TABLES).map(([run, crossTable]) => crossTableCard(run, crossTable)),
    );
    return charts.childElementCount + crossTables.length > 0;
  };
}

function ratingCard(source) {
  const note = "against the pool of self-play";
  return curveCard("rating", { title: "Rating", note, getSeries: () => seriesOf([source]) });
}

function matchScoreCard(source) {
  return curveCard(`match ${source.kind} ${source.key}`, {
    title: `Against ${source.key.replace(/^eval\/|match\/|\/score$/g, "")}`,
    note: "score, 95% interval",
    getSeries: () => seriesOf([source]),
    getYAxis: () => ({ range: [-0.02, 1.02] }),
  });
}

function crossTableCard(run, { kind, iteration, players, ratings, scores }) {
  const columnHeaders = players.map((player, index) => el("th", { title: player }, index + 1));
  const rows = players.map((player, index) =>
    el("tr", el("td", `${index + 1} ${player}`), el("td", formatInteger(ratings[index])), scores[index].map(scoreCell)),
  );
  return el(
    ".card",
    el("h3", hasSeveralRuns() && [runLabel(run), " "], CROSS_TABLE_TITLES[kind]),
    el("p.soft", `Each row's score against each column, at iteration ${formatInteger(iteration)}. A draw counts half.`),
    table([headerCells(["player", "rating"]), columnHeaders], rows),
  );
}

function scoreCell(score) {
  if (score == null) return el("td.soft", NO_VALUE);
  const verdict = score > 0.5 ? "good" : "bad";
  return el(`td.${score === 0.5 ? "" : verdict}`, score.toFixed(2));
}
