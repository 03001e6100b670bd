// The latest comparison with each baseline, and how the difference moved.

const signed = (value) => (value > 0 ? "+" : "") + number(value);

/** Only an interval that leaves out zero gives a verdict, and only for a metric whose direction is known. */
function verdict(row) {
  if (!row.direction) return "";
  if (row.ci_low == null || (row.ci_low <= 0 && row.ci_high >= 0)) return "";
  return row.diff * row.direction > 0 ? "good" : "bad";
}

function whisker(row) {
  const [low, high] = [row.ci_low ?? row.diff, row.ci_high ?? row.diff];
  const reach = Math.max(Math.abs(low), Math.abs(high)) || 1;
  const place = (value) => 50 + (47 * value) / reach;
  return el(
    `.whisker.${verdict(row)}`,
    el(".zero"),
    el("", { style: `left: ${place(low)}%; width: ${place(high) - place(low)}%` }),
    el(".centre", { style: `left: ${place(row.diff)}%` }),
  );
}

function comparisonRow(row, choose) {
  const meaning = { good: "Better than the baseline", bad: "Worse than the baseline", "": "" };
  const interval = row.ci_low == null ? "–" : `${number(row.ci_low)} to ${number(row.ci_high)}`;
  return el(
    "tr",
    el(
      "td",
      el("button", { onclick: () => choose(row), title: "Chart this difference" }, row.metric),
      row.direction < 0 && el("span.soft", { title: "Lower is better" }, "↓"),
    ),
    el("td", number(row.trained_mean)),
    el("td", number(row.mean)),
    el(`td.${verdict(row)}`, { title: meaning[verdict(row)] }, el("b", signed(row.diff)), el(".soft.narrow-only", interval)),
    el("td.wide-only", interval),
    el("td.wide-only", whisker(row)),
    el("td", row.win_rate == null || !row.direction ? "–" : `${Math.round(100 * row.win_rate)}%`),
  );
}

function comparisonCard(run, { baseline, paired, iteration, rows, metrics }, choose) {
  const how = paired ? "the same episodes" : "different episodes (unpaired)";
  const names = ["metric", "trained", baseline, "difference"];
  const headers = [names.map((name) => el("th", name)), el("th.wide-only", "95% interval"), el("th.wide-only"), el("th", "wins")];
  const body = el("");
  const show = (count) => {
    const more = count < rows.length && el("button.more", { onclick: () => show(Infinity) }, `Show all ${rows.length}`);
    fill(body, table("", headers, rows.slice(0, count).map((row) => comparisonRow(row, choose))), more);
  };
  show(10);
  return el(
    ".card",
    el("h3", SEVERAL ? runLabel(run) : "Trained", ` against ${baseline}`),
    el("p.soft", `On ${how}, n = ${rows[0]?.count}, at iteration ${whole(iteration)}.`),
    body,
    rows.some((row) => row.direction < 0) && el("p.soft", "↓ Lower is better."),
    rows.some((row) => !row.direction && row.metric !== "length") &&
      el("p.soft", "For a verdict on a metric, list it in evaluation.lower_is_better or evaluation.higher_is_better."),
    rows.length < metrics && el("p.soft", `These are the first ${rows.length} of ${whole(metrics)} metrics.`),
  );
}

function baselinePair(baseline, members) {
  const pair = el(".pair.uneven", el(".stack", members.map(({ run, each }) => comparisonCard(run, each, choose))));
  function choose({ metric }) {
    const series = seriesWhere(({ key, kind }) => kind === "interval" && key === `eval/vs/${baseline}/${metric}`);
    if (!series.length) return;
    const zero = () => ({ zeroline: true, zerolinecolor: theme("soft"), rangemode: "tozero" });
    pair.children[1]?.remove();
    pair.append(curveCard(metric, `trained minus ${baseline}, 95% interval`, series, zero));
  }
  choose({ metric: "return" });
  return pair;
}

function showComparisons() {
  const all = RUNS.flatMap((run) => run.comparisons.map((each) => ({ run, each })));
  const pairs = [...groupBy(all, ({ each }) => each.baseline)].map(([name, members]) => baselinePair(name, members));
  if (pairs.length) section("baselines", heading("Against baselines"), el(".stack", pairs));
  showEvaluationsApart();
}

/** Evaluations with other settings than the run's own, such as another split of the data. */
function showEvaluationsApart() {
  const row = (run, { changes, iteration, mean, std, count }) => {
    const figures = [whole(iteration), number(mean), number(std), number(count)];
    return el("tr", el("td", SEVERAL && [runLabel(run), " "], changes), figures.map((text) => el("td", text)));
  };
  const rows = RUNS.flatMap((run) => run.apart.map((each) => row(run, each)));
  const headers = ["settings", "iteration", "return", "std", "episodes"].map((name) => el("th", name));
  if (rows.length) section("other-evaluations", heading("Evaluations with other settings"), el(".card", table("", headers, rows)));
}

