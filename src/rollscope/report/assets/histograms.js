// Histograms: a heat map over time, in which each iteration is a column, or the bars of one iteration.

const HEATMAP_BINS = 36;
// An end bin this many times as wide as its neighbour holds outliers.
const WIDE_BIN = 1.5;

function histogramsSection(section) {
  const search = new ChartSearch("Histograms", "histogramsSearch");
  const grid = new CardGrid(12);
  const body = el("div");
  section.append(search.heading, body);
  return () => {
    const all = shownRuns().flatMap((run) => run.histograms.map(({ key }) => ({ key, runId: run.id })));
    // The same histogram of different runs goes side by side.
    const ordered = [...groupBy(all, ({ key }) => key).values()].flat();
    const found = ordered.filter(({ key }) => matcher(VIEW.histogramsSearch)(key));
    grid.show(found.map(({ key, runId }) => ({ makeCard: () => histogramCard(runId, key) })));
    arrange(body, grid.element, search.report(found.length));
    return all.length > 0;
  };
}

function histogramCard(runId, key) {
  const id = `histogram ${runId} ${key}`;
  return chartCards(id, () => new HistogramChart(id, runId, key).card);
}

class HistogramChart {
  constructor(id, runId, key) {
    Object.assign(this, { runId, key });
    // The iteration whose bars are shown, or null for the heat map. Infinity follows the latest.
    this.iteration = null;
    this.plot = new Plot(id, `Histogram of ${key}`, () => this.makeFigure());
    this.legend = el(".row.legend");
    this.barsButton = toolButton("Bars", "Show one iteration", () =>
      this.choose(this.iteration === null ? Infinity : null),
    );
    this.slider = el("input", { type: "range", min: 0, ariaLabel: "Iteration of the histogram", hidden: true });
    this.slider.oninput = () => this.choose(this.columns()[this.slider.valueAsNumber].iteration);
    const parts = { legend: this.legend, tools: this.barsButton, footer: el(".row", this.slider) };
    this.card = chartFrame(this.plot, { title: key, ...parts, csvRows: () => this.csvRows() });
  }

  run() {
    return RUNS.find((run) => run.id === this.runId);
  }

  /** Of histograms at the same step, as after an on-demand evaluation, the last is kept. */
  columns() {
    const histogram = this.run()?.histograms.find(({ key }) => key === this.key);
    const all = histogram ? [...histogram.columns, histogram.last].filter(Boolean) : [];
    const byStep = new Map(all.map((column) => [column.env_steps, column]));
    return [...byStep.values()].sort((first, second) => first.env_steps - second.env_steps);
  }

  choose(iteration) {
    this.iteration = iteration;
    this.plot.refresh();
  }

  makeFigure() {
    const run = this.run();
    const columns = this.columns();
    if (columns.length === 0) return { traces: [] };
    const { colour } = groupsByRunId.get(run.id);
    const showsBars = this.iteration !== null || columns.length === 1;
    const iterations = columns.map((column) => column.iteration);
    const place = Math.max(countUpTo(iterations, this.iteration ?? Infinity) - 1, 0);
    this.barsButton.ariaPressed = showsBars;
    Object.assign(this.slider, { hidden: !showsBars || columns.length === 1, max: columns.length - 1, value: place });
    redraw(this.legend, hasSeveralRuns() && runLabel(run), showsBars && el("span", barsCaption(columns[place])));
    return showsBars ? barsFigure(columns[place], colour) : heatmapFigure(run, columns, colour);
  }

  csvRows() {
    const rows = this.columns().flatMap(({ iteration, env_steps, edges, counts }) =>
      counts.map((count, bin) => [iteration, env_steps, edges[bin], edges[bin + 1], count]),
    );
    return [["iteration", "env_steps", "from", "to", "count"], ...rows];
  }
}

/** Return the first and one past the last of a histogram's bins that hold no outliers. */
function innerBins({ edges, counts }) {
  const width = (bin) => edges[bin + 1] - edges[bin];
  const usualWidth = width(counts.length >> 1);
  const isWide = (bin) => width(bin) > WIDE_BIN * usualWidth;
  return [isWide(0) ? 1 : 0, counts.length - (isWide(counts.length - 1) ? 1 : 0)];
}

function barsCaption(column) {
  const { edges, counts } = column;
  const [start, end] = innerBins(column);
  const parts = [`iteration ${formatInteger(column.iteration)}, ${formatCount(sumOf(counts), "value")}`];
  if (start > 0) parts.push(`${formatInteger(counts[0])} far below, down to ${formatNumber(edges[0])}`);
  if (end < counts.length) parts.push(`${formatInteger(counts.at(-1))} far above, up to ${formatNumber(edges.at(-1))}`);
  return parts.join("; ");
}

function barsFigure(column, colour) {
  const { edges, counts } = column;
  const bins = [...counts.keys()].slice(...innerBins(column));
  const trace = {
    type: "bar",
    x: bins.map((bin) => (edges[bin] + edges[bin + 1]) / 2),
    y: bins.map((bin) => counts[bin]),
    marker: { color: colour },
    hovertext: bins.map(
      (bin) => `<b>${formatInteger(counts[bin])}</b> from ${formatRange(edges[bin], edges[bin + 1])}`,
    ),
    hoverinfo: "text",
    showlegend: false,
  };
  const xAxis = { title: axisTitle("value"), showspikes: false, separatethousands: true, minexponent: 6 };
  return { traces: [trace], hasOwnX: true, xAxis, layout: { bargap: 0.08, hovermode: "closest" } };
}

/** Return the range of a heat map's rows. It leaves out outliers, and the few iterations that reach far beyond. */
function usualRange(columns) {
  const ends = columns.map((column) => innerBins(column).map((bin) => column.edges[bin]));
  const lows = ends.map(([low]) => low).sort((first, second) => first - second);
  const highs = ends.map(([, high]) => high).sort((first, second) => second - first);
  const trimmed = columns.length < 3 ? 0 : Math.max(Math.floor(columns.length / 10), 1);
  const margin = 3 * (highs[trimmed] - lows[trimmed]);
  return [lows.find((low) => low >= lows[trimmed] - margin), highs.find((high) => high <= highs[trimmed] + margin)];
}

/** Return the share of a histogram's values between each two edges. A bin's values are taken to lie evenly within it. */
function sharesBetween(column, edges) {
  let countSoFar = 0;
  const countsBelowOwnEdges = [0, ...column.counts.map((count) => (countSoFar += count))];
  const countsBelow = edges.map((edge) => interpolate(column.edges, countsBelowOwnEdges, edge));
  return countsBelow.slice(1).map((count, bin) => (count - countsBelow[bin]) / Math.max(countSoFar, 1));
}

/** Return the heat map's cells along x, as their `edges` and their `columns`. Where iterations logged none, that is null. */
function heatmapCells(run, columns) {
  const iterations = columns.map((column) => column.iteration);
  const xs = positionsOf(run, { iteration: iterations, env_steps: columns.map((column) => column.env_steps) });
  const gaps = iterations.slice(1).map((iteration, index) => iteration - iterations[index]);
  const usualGap = gaps.toSorted((first, second) => first - second)[gaps.length >> 1];
  const edges = [];
  const cells = [];
  columns.forEach((column, index) => {
    // A cell reaches back from its iteration, as far as the one before or the usual gap.
    const gap = Math.max(index === 0 ? column.iteration : gaps[index - 1], 1);
    const previousX = index === 0 ? 0 : xs[index - 1];
    const start = xs[index] - (xs[index] - previousX) * Math.min(usualGap / gap, 1);
    if (index === 0 || gap > usualGap) edges.push(start);
    if (index > 0 && gap > usualGap) cells.push(null);
    edges.push(xs[index]);
    cells.push(column);
  });
  return { edges, columns: cells };
}

function heatmapFigure(run, columns, colour) {
  const [lowest, highest] = usualRange(columns);
  const height = (highest - lowest) / HEATMAP_BINS;
  // One more row at each end takes whatever lies beyond.
  const drawnEdges = Array.from({ length: HEATMAP_BINS + 3 }, (_, edge) => lowest + (edge - 1) * height);
  const edges = [-Infinity, ...drawnEdges.slice(1, -2), highest, Infinity];
  const cells = heatmapCells(run, columns);
  const shares = cells.columns.map((column) => column && sharesBetween(column, edges));
  const byRow = (cellOf) =>
    edges
      .slice(1)
      .map((_, row) => shares.map((share, place) => (share?.[row] > 1e-9 ? cellOf(share[row], row, place) : null)));
  const hoverText = (share, row, place) => {
    const column = cells.columns[place];
    // Within a bin of the log nothing more is known, so the text gives that bin, and not the cell.
    const bin = (value) => clamp(countUpTo(column.edges, value) - 1, 0, column.counts.length - 1);
    const [first, last] = [bin(edges[row]), bin(edges[row + 1] - height * 1e-6)];
    const count = sumOf(column.counts.slice(first, last + 1));
    const range = formatRange(column.edges[first], column.edges[last + 1]);
    return `<b>${formatInteger(count)}</b> of ${formatInteger(sumOf(column.counts))} from ${range}<br>iteration ${formatInteger(column.iteration)}`;
  };
  const trace = {
    type: "heatmap",
    x: cells.edges,
    y: drawnEdges,
    // The square root keeps rare values visible beside common ones.
    z: byRow(Math.sqrt),
    text: byRow(hoverText),
    zmin: 0,
    colorscale: [
      [0, withOpacity(colour, 0.06)],
      [1, withOpacity(colour, 1)],
    ],
    showscale: false,
    hoverongaps: false,
    hoverinfo: "text",
  };
  const layout = { ...resumeLayout(false), hovermode: "closest", hoverdistance: 20 };
  return { traces: [trace], layout, xAxis: { showspikes: false }, yAxis: { showgrid: false } };
}
