// Matches and self-play: the rating and the scores over time, and the latest cross tables.

const CROSS_TABLE_TITLES = { match: "Cross table", self_play: "The pool of self-play" };
const MATCH_SCORE = /^eval\/(.+\/)?match\/[^/]+\/score$/;

function showGames() {
  const tables = RUNS.flatMap((run) => run.cross_tables.map((crossTable) => crossTableCard(run, crossTable)));
  const charts = [...ratingCards(), ...matchScoreCards()];
  if (tables.length + charts.length === 0) return;
  fillSection("games", heading("Games"), el(".stack", el(".grid", charts), tables));
}

function ratingCards() {
  const ratings = seriesWhere((curve) => curve.key === "self_play/rating");
  return ratings.length === 0 ? [] : [curveCard("Rating", "against the pool of self-play", ratings)];
}

function matchScoreCards() {
  const scores = seriesWhere((curve) => MATCH_SCORE.test(curve.key));
  const byMatch = groupBy(scores, ({ curve }) => curve.key.replace(/^eval\/|match\/|\/score$/g, ""));
  const wholeRange = () => ({ range: [-0.02, 1.02] });
  return [...byMatch].map(([name, group]) => curveCard(`Against ${name}`, "score, 95% interval", group, wholeRange));
}

function crossTableCard(run, { kind, iteration, players, ratings, scores }) {
  const columnHeaders = players.map((player, index) => el("th", { title: player }, index + 1));
  const rows = players.map((player, index) =>
    el("tr", el("td", `${index + 1} ${player}`), el("td", formatInteger(ratings[index])), scores[index].map(scoreCell)),
  );
  return el(
    ".card",
    el("h3", HAS_SEVERAL_RUNS && [runLabel(run), " "], CROSS_TABLE_TITLES[kind]),
    el("p.soft", `Each row's score against each column, at iteration ${formatInteger(iteration)}. A draw counts half.`),
    table([headerCells(["player", "rating"]), columnHeaders], rows),
  );
}

function scoreCell(score) {
  if (score == null) return el("td.soft", NO_VALUE);
  const verdict = score > 0.5 ? "good" : "bad";
  return el(`td.${score === 0.5 ? "" : verdict}`, score.toFixed(2));
}
