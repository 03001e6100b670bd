// The latest comparison with each baseline, how each difference moved, and evaluations with other settings.

const FIRST_COMPARISON_ROWS = 10;
const VERDICT_TITLES = { good: "Better than the baseline", bad: "Worse than the baseline" };

function showComparisons() {
  const runComparisons = RUNS.flatMap((run) => run.comparisons.map((comparison) => ({ run, comparison })));
  if (runComparisons.length === 0) return;
  const byBaseline = groupBy(runComparisons, ({ comparison }) => comparison.baseline);
  const panels = [...byBaseline].map(([baseline, group]) => baselinePanel(baseline, group));
  fillSection("baselines", heading("Against baselines"), el(".stack", panels));
}

/** Each run's table against one baseline, beside a chart of the metric that was last clicked. */
function baselinePanel(baseline, runComparisons) {
  const cards = runComparisons.map(({ run, comparison }) => comparisonCard(run, comparison, chartMetric));
  const panel = el(".pair.uneven", el(".stack", cards));
  let chart = null;

  function chartMetric(metric) {
    const key = `eval/vs/${baseline}/${metric}`;
    const seriesList = seriesWhere((curve) => curve.kind === "interval" && curve.key === key);
    if (seriesList.length === 0) return;
    const axisWithZero = () => ({ zeroline: true, zerolinecolor: themeColour("soft"), rangemode: "tozero" });
    chart?.remove();
    chart = curveCard(metric, `trained minus ${baseline}, 95% interval`, seriesList, axisWithZero);
    panel.append(chart);
  }

  chartMetric("return");
  return panel;
}

function comparisonCard(run, comparison, chartMetric) {
  const { baseline, rows } = comparison;
  const episodes = comparison.paired ? "the same episodes" : "different episodes (unpaired)";
  return el(
    ".card",
    el("h3", HAS_SEVERAL_RUNS ? runLabel(run) : "Trained", ` against ${baseline}`),
    el("p.soft", `On ${episodes}, n = ${rows[0]?.count}, at iteration ${formatInteger(comparison.iteration)}.`),
    comparisonTable(comparison, chartMetric),
    comparisonNotes(comparison).map((note) => el("p.soft", note)),
  );
}

function comparisonNotes({ rows, metrics: metricCount }) {
  const notes = [];
  if (rows.some((row) => row.direction < 0)) {
    notes.push("↓ Lower is better.");
  }
  if (rows.some((row) => !row.direction && row.metric !== "length")) {
    notes.push("For a verdict on a metric, list it in evaluation.lower_is_better or evaluation.higher_is_better.");
  }
  if (rows.length < metricCount) {
    notes.push(`These are the first ${rows.length} of ${formatInteger(metricCount)} metrics.`);
  }
  return notes;
}

function comparisonTable({ baseline, rows }, chartMetric) {
  const headers = [
    headerCells(["metric", "trained", baseline, "difference"]),
    el("th.wide-only", "95% interval"),
    el("th.wide-only"),
    el("th", "wins"),
  ];
  const container = el("div");

  function showRows(count) {
    const rowElements = rows.slice(0, count).map((row) => comparisonRow(row, chartMetric));
    const showAllButton = el("button.more", { onclick: () => showRows(rows.length) }, `Show all ${rows.length}`);
    setChildren(container, table(headers, rowElements), count < rows.length && showAllButton);
  }

  showRows(FIRST_COMPARISON_ROWS);
  return container;
}

function comparisonRow(row, chartMetric) {
  const verdict = verdictOf(row);
  const verdictTitle = VERDICT_TITLES[verdict] ?? "";
  const difference = (row.diff > 0 ? "+" : "") + formatNumber(row.diff);
  const interval = row.ci_low == null ? NO_VALUE : formatRange(row.ci_low, row.ci_high);
  const wins = row.win_rate != null && row.direction ? `${Math.round(100 * row.win_rate)}%` : NO_VALUE;
  return el(
    "tr",
    el(
      "td",
      el("button", { onclick: () => chartMetric(row.metric), title: "Chart this difference" }, row.metric),
      row.direction < 0 && el("span.soft", { title: "Lower is better" }, "↓"),
    ),
    el("td", formatNumber(row.trained_mean)),
    el("td", formatNumber(row.mean)),
    el(`td.${verdict}`, { title: verdictTitle }, el("b", difference), el(".soft.narrow-only", interval)),
    el("td.wide-only", interval),
    el("td.wide-only", intervalWhisker(row)),
    el("td", wins),
  );
}

/** Return "good", "bad" or "". A verdict needs an interval that leaves out zero, and a known direction. */
function verdictOf(row) {
  if (!row.direction || row.ci_low == null) return "";
  if (row.ci_low <= 0 && row.ci_high >= 0) return "";
  return row.diff * row.direction > 0 ? "good" : "bad";
}

/** A small picture of a difference and its interval, with zero in the middle. */
function intervalWhisker(row) {
  const low = row.ci_low ?? row.diff;
  const high = row.ci_high ?? row.diff;
  const furthestFromZero = Math.max(Math.abs(low), Math.abs(high)) || 1;
  const percentFromLeft = (value) => 50 + (47 * value) / furthestFromZero;
  const left = percentFromLeft(low);
  const width = percentFromLeft(high) - left;
  return el(
    `.whisker.${verdictOf(row)}`,
    el(".zero"),
    el("div", { style: `left: ${left}%; width: ${width}%` }),
    el(".centre", { style: `left: ${percentFromLeft(row.diff)}%` }),
  );
}

/** List the evaluations that had other settings than the run's own, such as another split of the data. */
function showOtherEvaluations() {
  const rows = RUNS.flatMap((run) => run.apart.map((evaluation) => otherEvaluationRow(run, evaluation)));
  if (rows.length === 0) return;
  const headers = headerCells(["settings", "iteration", "return", "std", "episodes"]);
  fillSection("other-evaluations", heading("Evaluations with other settings"), el(".card", table(headers, rows)));
}

function otherEvaluationRow(run, evaluation) {
  return el(
    "tr",
    el("td", HAS_SEVERAL_RUNS && [runLabel(run), " "], evaluation.changes),
    el("td", formatInteger(evaluation.iteration)),
    el("td", formatNumber(evaluation.mean)),
    el("td", formatNumber(evaluation.std)),
    el("td", formatNumber(evaluation.count)),
  );
}
