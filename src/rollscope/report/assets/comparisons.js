// The latest comparison with each baseline, and how the difference moved.

const signed = (value) => (value > 0 ? "+" : "") + number(value);

/** Only an interval that leaves out zero gives a verdict, and taking an action more often is neither good nor bad. */
function verdict(row) {
  if (row.metric.startsWith("actions/")) return "";
  if (row.ci_low == null || (row.ci_low <= 0 && row.ci_high >= 0)) return "";
  return row.diff < 0 === row.lower_is_better ? "good" : "bad";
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
      row.lower_is_better && el("span.soft", { title: "Lower is better" }, "↓"),
    ),
    el("td", number(row.trained_mean)),
    el("td", number(row.mean)),
    el(`td.${verdict(row)}`, { title: meaning[verdict(row)] }, el("b", signed(row.diff)), el(".soft.narrow-only", interval)),
    el("td.wide-only", interval),
    el("td.wide-only", whisker(row)),
    el("td", row.win_rate == null ? "–" : `${Math.round(100 * row.win_rate)}%`),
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
    rows.some((row) => row.lower_is_better) && el("p.soft", "↓ Lower is better."),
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
}

