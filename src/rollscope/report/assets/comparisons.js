// The latest comparison with each baseline, how each difference moved, and evaluations with other settings.

const FIRST_COMPARISON_ROWS = 10;
const FIRST_COMPARISON_CARDS = 4;
const VERDICT_TITLES = { good: "Better than the baseline", bad: "Worse than the baseline" };

function comparisonsSection(section) {
  const body = el(".stack");
  const panels = elementCache();
  section.append(heading("Against baselines"), body);
  return () => {
    const runComparisons = shownRuns().flatMap((run) => run.comparisons.map((comparison) => ({ run, comparison })));
    const byBaseline = groupBy(runComparisons, ({ comparison }) => comparison.baseline);
    const shownPanels = [...byBaseline].map(([name, group]) => panels(name, () => new BaselinePanel(name)).show(group));
    arrange(body, shownPanels);
    return shownPanels.length > 0;
  };
}

/** Each run's table against one baseline, beside a chart of the metric that was last clicked. */
class BaselinePanel {
  constructor(baseline) {
    this.baseline = baseline;
    this.metric = "return";
    this.showsAll = false;
    this.tables = el(".stack");
    this.element = el(".pair.uneven");
  }

  show(runComparisons) {
    const shown = this.showsAll ? runComparisons : runComparisons.slice(0, FIRST_COMPARISON_CARDS);
    const cards = shown.map(({ run, comparison }) => this.comparisonCard(run, comparison));
    const hasMore =
      shown.length < runComparisons.length ||
      shown.some(({ comparison }) => this.rowsOf(comparison).length < comparison.rows.length);
    redraw(
      this.tables,
      cards,
      hasMore && el("button.more", { onclick: () => this.change({ showsAll: true }) }, "Show all"),
    );
    arrange(this.element, this.tables, this.chartCard());
    return this.element;
  }

  change(choices) {
    Object.assign(this, choices);
    render();
  }

  rowsOf(comparison) {
    return this.showsAll ? comparison.rows : comparison.rows.slice(0, FIRST_COMPARISON_ROWS);
  }

  chartCard() {
    const key = `eval/vs/${this.baseline}/${this.metric}/diff`;
    return curveCard(`difference ${key}`, {
      title: this.metric,
      note: `trained minus ${this.baseline}, ${isGrouped() ? "over seeds" : "95% interval"}`,
      getSeries: () => seriesOf([{ key, kind: "interval" }]),
      getYAxis: () => ({ zeroline: true, zerolinecolor: themeColour("soft"), rangemode: "tozero" }),
    });
  }

  comparisonCard(run, comparison) {
    const { baseline, rows } = comparison;
    const episodes = comparison.paired ? "the same episodes" : "different episodes (unpaired)";
    const headers = [
      headerCells(["metric", "trained", baseline, "difference"]),
      el("th.wide-only", "95% interval"),
      el("th.wide-only"),
      el("th", "wins"),
    ];
    const chartMetric = (metric) => this.change({ metric });
    return el(
      ".card",
      el("h3", hasSeveralRuns() ? runLabel(run) : "Trained", ` against ${baseline}`),
      el("p.soft", `On ${episodes}, n = ${rows[0]?.count}, at iteration ${formatInteger(comparison.iteration)}.`),
      table(
        headers,
        this.rowsOf(comparison).map((row) => comparisonRow(row, chartMetric)),
      ),
      comparisonNotes(comparison).map((note) => el("p.soft", note)),
    );
  }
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

function comparisonRow(row, chartMetric) {
  const verdict = verdictOf(row);
  const verdictTitle = VERDICT_TITLES[verdict] ?? "";
  const difference = formatSigned(row.diff);
  const interval = row.ci_low == null ? NO_VALUE : formatRange(row.ci_low, row.ci_high);
  const wins = row.win_rate != null && row.direction ? `${Math.round(100 * row.win_rate)}%` : NO_VALUE;
  return el(
    "tr",
    el(
      "td",
      el("button", { onclick: () => chartMetric(row.metric), title: "Chart this difference" }, row.metric),
      row.direction < 0 && el("span.soft", { title: "Lower is better" }, "↓"),
    ),
    el("td", formatNumber(row.trained_mean, Math.abs(row.diff))),
    el("td", formatNumber(row.mean, Math.abs(row.diff))),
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
function otherEvaluationsSection(section) {
  const card = el(".card");
  section.append(heading("Evaluations with other settings"), card);
  return () => {
    const rows = shownRuns().flatMap((run) => run.apart.map((evaluation) => otherEvaluationRow(run, evaluation)));
    redraw(card, table(headerCells(["settings", "iteration", "return", "std", "episodes"]), rows));
    return rows.length > 0;
  };
}

function otherEvaluationRow(run, evaluation) {
  return el(
    "tr",
    el("td", hasSeveralRuns() && [runLabel(run), " "], evaluation.changes),
    el("td", formatInteger(evaluation.iteration)),
    el("td", formatNumber(evaluation.mean)),
    el("td", formatNumber(evaluation.std)),
    el("td", formatNumber(evaluation.count)),
  );
}
