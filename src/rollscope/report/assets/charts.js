// The cards that hold a chart: curves with their bands, and heat maps.
//
// A curve is what `curves.py` writes. A series is a curve with the way it is drawn:
//   curve           the curve
//   label           its name when hovered over, and in the legend
//   colour, dash    its line; `dash` is as `swatch` takes it
//   hidesBand       true to draw the mean alone (optional)
//   legendEntries   what the legend shows in its place, each with a label, colour and dash (optional)

// The colour of a legend entry that explains a kind of line, and stands for no one run.
const TEXT_COLOUR = "inherit";
const PLOTLY_DASHES = { dot: "2px,3px", dash: "6px,4px" };

// What the band around every mean shows: "std", "range" or "none".
let bandKind = "std";

function setBandKind(kind) {
  bandKind = kind;
  refreshAllPlots();
}

/** Return a series for each curve, of any run, that passes `test`. */
function seriesWhere(test) {
  return RUNS.flatMap((run) => run.curves.filter(test).map((curve) => makeSeries(run, curve)));
}

/** With one run, colour tells training from evaluation. With several, colour is the run, and evaluation is dotted. */
function makeSeries(run, curve) {
  const style = HAS_SEVERAL_RUNS ? styleAmongRuns(run, curve) : styleForOneRun(curve);
  // An action's share is a mean of ones and zeros, whose spread adds nothing.
  const hidesBand = /^(train|eval)\/actions\//.test(curve.key);
  return { curve, hidesBand, ...style };
}

function styleForOneRun(curve) {
  if (curve.on_demand) return { label: "evaluate()", colour: COLOURS.pink, dash: "diamond" };
  if (isEvaluation(curve)) return { label: "eval", colour: COLOURS.orange, dash: "solid" };
  return { label: curve.key.startsWith("train/") ? "train" : "value", colour: COLOURS.blue, dash: "solid" };
}

function styleAmongRuns(run, curve) {
  const runStyle = { label: run.name, colour: run.colour, dash: run.dash };
  let sourceStyle;
  if (curve.on_demand) {
    sourceStyle = { label: "evaluate()", colour: TEXT_COLOUR, dash: "diamond" };
  } else if (isEvaluation(curve) && curve.kind !== "interval") {
    sourceStyle = { label: "eval", colour: TEXT_COLOUR, dash: "dot" };
  } else {
    return runStyle;
  }
  return {
    label: `${run.name} (${sourceStyle.label})`,
    colour: run.colour,
    dash: sourceStyle.dash,
    legendEntries: [runStyle, sourceStyle],
  };
}

function isEvaluation(curve) {
  return curve.key.startsWith("eval/");
}

function chartCard(title, note, legend, makeTraces, makeYAxis) {
  const plot = new Plot(`${title} against env steps`, makeTraces, makeYAxis);
  return el(
    ".card.chart",
    el("h3", title, " ", el("span.soft", note)),
    el(".row.legend", legend),
    el(".plot", plot.element),
  );
}

/** A card that charts some series together. `makeYAxis` is optional, and is as `Plot` takes it. */
function curveCard(title, note, seriesList, makeYAxis) {
  const firstCurve = seriesList[0].curve;
  // A lone curve is taken to be from training, so one from evaluation must say so.
  const isEvaluationMetric = isEvaluation(firstCurve) && !firstCurve.key.startsWith("eval/vs/");
  const needsLegend = seriesList.length > 1 || HAS_SEVERAL_RUNS || isEvaluationMetric;
  const legend = needsLegend && legendOf(seriesList);
  return chartCard(title, note, legend, () => seriesList.flatMap(tracesOf), makeYAxis);
}

/** Return each distinct legend entry once, with those that explain a kind of line last. */
function legendOf(seriesList) {
  const allEntries = seriesList.flatMap((series) => series.legendEntries ?? [series]);
  const sameEntries = groupBy(allEntries, (entry) => `${entry.dash} ${entry.label}`);
  const entries = [...sameEntries.values()].map((group) => group[0]);
  const coloured = entries.filter((entry) => entry.colour !== TEXT_COLOUR);
  const uncoloured = entries.filter((entry) => entry.colour === TEXT_COLOUR);
  return [...coloured, ...uncoloured].map((entry) => el("span", swatch(entry.colour, entry.dash), entry.label));
}

/** Return Plotly's traces for a series: its line, with error bars if it has few points and with a band if many. */
function tracesOf(series) {
  const { curve, colour } = series;
  const line = lineTrace(series);
  const bounds = series.hidesBand ? null : boundsOf(curve);
  if (!bounds) return [line];
  const isTooShortForBand = curve.mean.length < 3 || (isEvaluation(curve) && hasFewPoints(curve));
  if (curve.on_demand || isTooShortForBand) return [{ ...line, error_y: errorBars(curve, bounds, colour) }];
  return [bandTrace(curve, bounds, colour), line];
}

function hasFewPoints(curve) {
  return curve.mean.length <= (isEvaluation(curve) ? 20 : 8);
}

/** Return a curve's `low` and `high` bounds, or null. A deviation is never drawn beyond the values' own range. */
function boundsOf(curve) {
  const range = { low: curve.low, high: curve.high };
  if (curve.kind === "interval") return range;
  if (!curve.low || bandKind === "none") return null;
  if (bandKind === "range" || !curve.std) return range;
  return {
    low: curve.mean.map((mean, index) => Math.max(mean - curve.std[index], curve.low[index])),
    high: curve.mean.map((mean, index) => Math.min(mean + curve.std[index], curve.high[index])),
  };
}

function lineTrace(series) {
  const { curve, colour, dash } = series;
  const marker = curve.on_demand ? { size: 9, symbol: "diamond" } : { size: 6, symbol: "circle" };
  return {
    x: curve.env_steps,
    y: curve.mean,
    mode: lineMode(curve),
    line: { color: colour, width: curve.mean.length > 200 ? 1.4 : 1.9, dash: PLOTLY_DASHES[dash] ?? "solid" },
    marker: { color: colour, ...marker },
    hovertext: curve.mean.map((_, index) => hoverText(series, index)),
    hoverinfo: "text",
    hoverlabel: { bordercolor: colour },
  };
}

function lineMode(curve) {
  if (curve.on_demand) return "markers";
  return hasFewPoints(curve) ? "lines+markers" : "lines";
}

function errorBars(curve, bounds, colour) {
  return {
    array: curve.mean.map((mean, index) => bounds.high[index] - mean),
    arrayminus: curve.mean.map((mean, index) => mean - bounds.low[index]),
    symmetric: false,
    color: withOpacity(colour, 0.7),
    thickness: 1.2,
    width: 3,
  };
}

/** A filled outline that runs along the upper bound, and back along the lower. */
function bandTrace(curve, bounds, colour) {
  const reversed = (values) => [...values].reverse();
  return {
    x: [...curve.env_steps, ...reversed(curve.env_steps)],
    y: [...bounds.high, ...reversed(bounds.low)],
    mode: "none",
    fill: "toself",
    fillcolor: withOpacity(colour, HAS_SEVERAL_RUNS ? 0.11 : 0.16),
    hoverinfo: "skip",
  };
}

function hoverText({ curve, label }, index) {
  const value = `${escapeForPlotly(label)}: <b>${formatNumber(curve.mean[index])}</b>`;
  const iteration = `${curve.pooled ? "up to " : ""}iteration ${formatInteger(curve.iteration[index])}`;
  const when = `${iteration}, ${formatInteger(curve.env_steps[index])} env steps`;
  return [value, hoverDetails(curve, index), when].filter(Boolean).join("<br>");
}

function hoverDetails(curve, index) {
  if (!curve.low) return "";
  const range = formatRange(curve.low[index], curve.high[index]);
  if (curve.kind === "value") return `range ${range}`;
  const count = `n = ${formatInteger(curve.size[index])}`;
  if (curve.kind === "spread") return `std ${formatNumber(curve.std[index])}, range ${range}, ${count}`;
  return curve.size[index] > 1 ? `95% interval ${range}, ${count}` : count;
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

function heatmapCard(run, heatmap) {
  const legend = HAS_SEVERAL_RUNS && runLabel(run);
  const makeTraces = () => [heatmapTrace(heatmap, run.colour)];
  return chartCard(heatmap.key, "", legend, makeTraces, () => ({ showgrid: false }));
}

function heatmapTrace(heatmap, colour) {
  const mapCells = (change) => heatmap.shares.map((row) => row.map(change));
  return {
    type: "heatmap",
    x: heatmap.env_steps,
    y: heatmap.centres,
    // The square root keeps rare values visible beside common ones.
    z: mapCells((thousandths) => (thousandths ? Math.sqrt(thousandths) : null)),
    customdata: mapCells((thousandths) => thousandths / 10),
    zmin: 0,
    colorscale: [
      [0, withOpacity(colour, 0.04)],
      [1, withOpacity(colour, 1)],
    ],
    showscale: false,
    hoverongaps: false,
    hovertemplate: "<b>%{customdata}%</b> near %{y:.4~g}<br>%{x:,} env steps<extra></extra>",
  };
}
