// Charts. Each is drawn when it first comes near the screen.

const TOUCH = matchMedia("(pointer: coarse)").matches;
// All charts share one step axis, so that they can be read against each other.
const LAST_STEP = Math.max(1, ...RUNS.flatMap((run) => run.curves.map((curve) => curve.env_steps.at(-1))));
// What the band around a mean shows: "std", "range" or "none".
let bandKind = "std";

// Plotly reads a subset of HTML in its labels.
const asLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const faded = (hex, alpha) => `rgba(${[1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16))},${alpha})`;

function layout(changes = {}) {
  const axis = { gridcolor: theme("grid"), zeroline: false, automargin: true, fixedrange: TOUCH, ticks: "", ticklabelstandoff: 4 };
  return {
    margin: { l: 36, r: 8, t: 6, b: 30 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: theme("soft") },
    hoverlabel: { bgcolor: theme("card"), font: { color: theme("text"), size: 12 }, align: "left" },
    hovermode: "closest",
    hoverdistance: 60,
    showlegend: false,
    dragmode: TOUCH ? false : "zoom",
    xaxis: { ...axis, title: { text: "env steps", standoff: 4, font: { size: 11 } }, range: [0, 1.03 * LAST_STEP] },
    yaxis: { ...axis, exponentformat: "e", minexponent: 4, ...changes },
  };
}

function draw(plot) {
  const config = { displayModeBar: false, showTips: false, doubleClick: "reset" };
  plot.stale = false;
  Plotly.react(plot, plot.makeTraces(), layout(plot.yAxis?.()), config);
}

const nearScreen = new IntersectionObserver(
  (entries) => {
    for (const { target: plot, isIntersecting } of entries) {
      plot.near = isIntersecting;
      if (plot.near && plot.stale) draw(plot);
    }
  },
  { rootMargin: "600px" },
);

const resized = new ResizeObserver((entries) => {
  for (const { target: plot, contentRect: box } of entries) {
    const size = `${box.width} ${box.height}`;
    if (!box.width || size === plot.lastSize) continue;
    if (plot.lastSize) refresh(plot);
    plot.lastSize = size;
  }
});

const PLOTS = [];
function refresh(plot) {
  plot.stale = true;
  if (plot.near) draw(plot);
}

matchMedia("(prefers-color-scheme: dark)").onchange = () => PLOTS.forEach(refresh);
onbeforeprint = () => PLOTS.filter((plot) => plot.stale && plot.isConnected).forEach(draw);

function chartCard(title, note, legend, makeTraces, yAxis) {
  const plot = el("", { makeTraces, yAxis, stale: true, role: "img", ariaLabel: `${title} against env steps` });
  PLOTS.push(plot);
  nearScreen.observe(plot);
  resized.observe(plot);
  return el(".card.chart", el("h3", title, " ", el("span.soft", note)), el(".row.legend", legend), el(".plot", plot));
}

/** Return a curve's lower and upper bounds, or nothing. A deviation is never drawn beyond the values' own range. */
function bounds(curve) {
  if (curve.kind === "interval") return [curve.low, curve.high];
  if (!curve.low || bandKind === "none") return null;
  if (bandKind === "range" || !curve.std) return [curve.low, curve.high];
  return [
    curve.mean.map((mean, at) => Math.max(mean - curve.std[at], curve.low[at])),
    curve.mean.map((mean, at) => Math.min(mean + curve.std[at], curve.high[at])),
  ];
}

function hoverText({ curve, label }, at) {
  const range = curve.low && `${number(curve.low[at])} to ${number(curve.high[at])}`;
  const details = {
    spread: () => `std ${number(curve.std[at])}, range ${range}, n = ${whole(curve.size[at])}`,
    interval: () => (curve.size[at] > 1 ? `95% interval ${range}, ` : "") + `n = ${whole(curve.size[at])}`,
    value: () => range && `range ${range}`,
  };
  const when = `${curve.pooled ? "up to " : ""}iteration ${whole(curve.iteration[at])}, ${whole(curve.env_steps[at])} env steps`;
  return [`${asLabel(label)}: <b>${number(curve.mean[at])}</b>`, details[curve.kind](), when].filter(Boolean).join("<br>");
}

/** A series is a curve with its label, colour and dash. Few points get markers and whiskers, and many a band. */
function traces(series) {
  const { curve, colour, dash = "solid", plain = false } = series;
  const [x, y, limits] = [curve.env_steps, curve.mean, plain ? null : bounds(curve)];
  const sparse = x.length <= (curve.key.startsWith("eval/") ? 20 : 8);
  const line = {
    x,
    y,
    mode: curve.on_demand ? "markers" : sparse ? "lines+markers" : "lines",
    line: { color: colour, width: x.length > 200 ? 1.4 : 1.9, dash: { dot: "2px,3px", dash: "6px,4px" }[dash] ?? "solid" },
    marker: { color: colour, size: curve.on_demand ? 9 : 6, symbol: curve.on_demand ? "diamond" : "circle" },
    hovertext: x.map((_, at) => hoverText(series, at)),
    hoverinfo: "text",
    hoverlabel: { bordercolor: colour },
  };
  if (!limits) return [line];
  const [low, high] = limits;
  if (curve.on_demand || (sparse && (x.length < 3 || curve.key.startsWith("eval/")))) {
    const [array, arrayminus] = [high.map((top, at) => top - y[at]), low.map((bottom, at) => y[at] - bottom)];
    return [{ ...line, error_y: { array, arrayminus, symmetric: false, color: faded(colour, 0.7), thickness: 1.2, width: 3 } }];
  }
  const outline = { x: [...x, ...[...x].reverse()], y: [...high, ...[...low].reverse()] };
  const fillcolor = faded(colour, SEVERAL ? 0.11 : 0.16);
  return [{ ...outline, mode: "none", fill: "toself", fillcolor, hoverinfo: "skip" }, line];
}

function curveCard(title, note, allSeries, yAxis) {
  const labelled = allSeries.length > 1 || SEVERAL || /^eval\/(?!vs\/)/.test(allSeries[0].curve.key);
  const entries = allSeries.flatMap((series) => series.legend ?? [series]);
  const unique = [...groupBy(entries, ({ label, dash }) => `${dash} ${label}`).values()].map(([entry]) => entry);
  unique.sort((one, other) => (one.colour === "inherit") - (other.colour === "inherit"));
  const legend = labelled && unique.map(({ label, colour, dash }) => el("span", swatch(colour, dash), label));
  return chartCard(title, note, legend, () => allSeries.flatMap(traces), yAxis);
}

function heatmapCard(run, { key, env_steps, centres, shares }) {
  const trace = () => ({
    type: "heatmap",
    x: env_steps,
    y: centres,
    // The square root keeps rare values visible beside common ones.
    z: shares.map((row) => row.map((share) => (share ? Math.sqrt(share) : null))),
    customdata: shares.map((row) => row.map((share) => share / 10)),
    zmin: 0,
    colorscale: [[0, faded(run.colour, 0.04)], [1, faded(run.colour, 1)]],
    showscale: false,
    hoverongaps: false,
    hovertemplate: "<b>%{customdata}%</b> near %{y:.4~g}<br>%{x:,} env steps<extra></extra>",
  });
  return chartCard(key, "", SEVERAL && runLabel(run), () => [trace()], () => ({ showgrid: false }));
}

