// From a series to Plotly's traces.

const PLOTLY_DASHES = { dot: "2px,3px", dash: "6px,4px" };
// More bands than this would hide each other, unless the reader asks for them.
const MAX_RUNS_WITH_BANDS = 2;

function bandKind() {
  return VIEW.band || (isGrouped() || RUNS.length <= MAX_RUNS_WITH_BANDS ? "std" : "none");
}

/** Return a series' line, with error bars if it has few points and with a band if many. */
function tracesOf(series, isLog) {
  const { colour } = series;
  const visible = visiblePart(series.x);
  const line = lineTrace(series, visible);
  const traces = [];
  if (isSmoothed(series)) {
    traces.push({ ...line, opacity: 0.25, mode: "lines", showlegend: false });
    line.y = visible(smoothed(series.mean));
  }
  const bounds = series.hidesBand ? null : boundsOf(series, isLog);
  if (!bounds) return [...traces, line];
  const low = visible(bounds.low);
  const high = visible(bounds.high);
  const isTooShortForBand = series.x.length < 3 || (isEvaluation(series) && hasFewPoints(series));
  if (series.on_demand || isTooShortForBand) return [...traces, { ...line, error_y: errorBars(line, low, high) }];
  return [bandTrace(line.x, low, high, colour), ...traces, line];
}

/** Return a function that cuts a list down to the points in the zoom, so that the y axis fits those. */
function visiblePart(xs) {
  if (VIEW.zoom.length === 0) return (values) => values;
  const [from, to] = VIEW.zoom;
  const start = Math.max(countUpTo(xs, from) - 1, 0);
  const end = countUpTo(xs, to) + 1;
  return (values) => values.slice(start, end);
}

function hasFewPoints(series) {
  return series.x.length <= (isEvaluation(series) ? 20 : 8);
}

/** Return a series' `low` and `high` bounds, or null. A deviation is never drawn beyond the values' own range. */
function boundsOf(series, isLog) {
  const { kind, mean, std } = series;
  let { low, high } = series;
  const hasSpread = kind === "spread" || kind === "seeds";
  if (kind !== "interval" && (bandKind() === "none" || !(hasSpread || (kind === "value" && series.pooled))))
    return null;
  if (hasSpread && bandKind() === "std") {
    low = mean.map((centre, index) => Math.max(centre - std[index], series.low[index]));
    high = mean.map((centre, index) => Math.min(centre + std[index], series.high[index]));
  }
  return { low: isLog ? low.map((bound, index) => (bound > 0 ? bound : mean[index])) : low, high };
}

function lineTrace(series, visible) {
  const { colour, dash } = series;
  const marker = series.on_demand ? { size: 9, symbol: "diamond" } : { size: 6, symbol: "circle" };
  return {
    name: escapeForPlotly(series.label),
    x: visible(series.x),
    y: visible(series.mean),
    mode: lineMode(series),
    line: { color: colour, width: series.x.length > 200 ? 1.4 : 1.9, dash: PLOTLY_DASHES[dash] ?? "solid" },
    marker: { color: colour, ...marker },
    // Plotly reports the hovering, and tooltip.js shows it.
    hoverinfo: "none",
  };
}

function lineMode(series) {
  if (series.on_demand) return "markers";
  return hasFewPoints(series) ? "lines+markers" : "lines";
}

function errorBars(line, low, high) {
  return {
    array: line.y.map((mean, index) => high[index] - mean),
    arrayminus: line.y.map((mean, index) => mean - low[index]),
    symmetric: false,
    color: withOpacity(line.line.color, 0.7),
    thickness: 1.2,
    width: 3,
  };
}

/** A filled outline that runs along the upper bound, and back along the lower. */
function bandTrace(xs, low, high, colour) {
  return {
    x: [...xs, ...xs.toReversed()],
    y: [...high, ...low.toReversed()],
    mode: "none",
    fill: "toself",
    fillcolor: withOpacity(colour, hasSeveralRuns() ? 0.12 : 0.16),
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Return the resumes that changed a setting, each with its `x`, its `run` and its `changes`. */
function resumeMarks() {
  return shownRuns().flatMap((run) =>
    run.resumes.map(({ iteration, env_steps, changes }) => {
      const [x] = positionsOf(run, { iteration: [iteration], env_steps: [env_steps] });
      return { x, run, changes };
    }),
  );
}

/** Return the part of a layout that marks them. With `hasLabels`, each says what changed. */
function resumeLayout(hasLabels) {
  const marks = resumeMarks();
  const colourOf = ({ run }) => (hasSeveralRuns() ? groupsByRunId.get(run.id).colour : themeColour("soft"));
  const shapes = marks.map((mark) => {
    const line = { color: colourOf(mark), width: 1, dash: "3px,3px" };
    return { type: "line", x0: mark.x, x1: mark.x, yref: "paper", y0: 0, y1: 1, line };
  });
  const annotations = marks.map((mark) => {
    const more = mark.changes.length > 1 ? `, and ${mark.changes.length - 1} more` : "";
    const text = escapeForPlotly(mark.changes[0].slice(0, 40) + more);
    const place = { x: mark.x, yref: "paper", y: 0, xanchor: "right", yanchor: "bottom", textangle: -90 };
    return { ...place, text, showarrow: false, font: { color: colourOf(mark), size: 10 } };
  });
  const [from, to] = VIEW.zoom.length > 0 ? VIEW.zoom : [0, Infinity];
  return { shapes, annotations: hasLabels ? annotations.filter(({ x }) => x >= from && x <= to) : [] };
}

/** Plotly reads a subset of HTML in its labels. */
function escapeForPlotly(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Turn "#rrggbb" into an rgba colour. */
function withOpacity(hex, opacity) {
  const [red, green, blue] = [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
  return `rgba(${red},${green},${blue},${opacity})`;
}
