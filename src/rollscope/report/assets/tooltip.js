// One tooltip for all the lines of a chart.

const MAX_TOOLTIP_ROWS = 14;
// A resume this near, as a share of the axis, is described too.
const NEAR_A_MARK = 0.02;

const tooltip = el(".tooltip", { role: "tooltip", hidden: true });
addEventListener("scroll", hideTooltip, { passive: true });

function hideTooltip() {
  tooltip.hidden = true;
}

/** Show each series' point nearest to `x`, beside the pointer of `event`. */
function showTooltip(seriesList, x, event) {
  const points = seriesList.map((series) => ({ series, index: nearestIndex(series.x, x) }));
  if (points.length === 0) return;
  if (hasSeveralRuns()) points.sort((first, second) => valueAt(second) - valueAt(first));
  const span = spanOf(seriesList.flatMap((series) => extent(series.mean)));
  const rows = points.slice(0, MAX_TOOLTIP_ROWS).map((point) => tooltipRow(point, span));
  const [from, to] = VIEW.zoom.length > 0 ? VIEW.zoom : [0, lastPosition()];
  const marks = resumeMarks().filter((mark) => Math.abs(mark.x - x) < NEAR_A_MARK * (to - from));
  redraw(
    tooltip,
    el("table", el("tbody", rows)),
    points.length > rows.length && el("p.soft", `and ${points.length - rows.length} more`),
    marks.map(({ run, changes }) =>
      el("p", hasSeveralRuns() ? [runLabel(run), " resumed"] : "Resumed", ` with ${changes.join("; ")}`),
    ),
  );
  document.body.append(tooltip);
  tooltip.hidden = false;
  placeTooltip(event);
}

function nearestIndex(xs, x) {
  const next = Math.min(countUpTo(xs, x), xs.length - 1);
  return next > 0 && x - xs[next - 1] <= xs[next] - x ? next - 1 : next;
}

function valueAt({ series, index }) {
  return series.mean[index];
}

function tooltipRow({ series, index }, span) {
  const iteration = `${series.pooled ? "up to " : ""}iteration ${formatInteger(series.iteration[index])}`;
  const smoothedValue = isSmoothed(series) && `smoothed ${formatNumber(smoothed(series.mean)[index], span)}`;
  const details = [smoothedValue, spreadAt(series, index)].filter(Boolean).join(", ");
  return el(
    "tr",
    el("td", swatch(series.colour, series.dash), series.label),
    el("td", el("b", formatNumber(series.mean[index], span))),
    el("td.soft.text.wide-only", details),
    el("td.soft.text", iteration, el("span.wide-only", `, ${formatInteger(series.env_steps[index])} steps`)),
  );
}

function spreadAt(series, index) {
  const { kind } = series;
  if (kind === "counter" || kind === "stat" || (kind === "value" && !series.pooled)) return "";
  const range = formatRange(series.low[index], series.high[index]);
  if (kind === "value") return range;
  if (kind === "seeds") return `${range} over ${formatCount(series.size[index], "seed")}`;
  const count = `n = ${formatInteger(series.size[index])}`;
  if (kind === "spread") return `std ${formatNumber(series.std[index])}, ${range}, ${count}`;
  return series.size[index] > 1 ? `95% interval ${range}, ${count}` : count;
}

function placeTooltip(event) {
  const gap = 16;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const pointerX = event?.clientX ?? 0;
  const pointerY = event?.clientY ?? 0;
  const fitsBelow = pointerY + gap + height < innerHeight;
  tooltip.style.left = `${Math.max(Math.min(pointerX + gap, document.body.clientWidth - width - 4), 4)}px`;
  tooltip.style.top = `${fitsBelow ? pointerY + gap : Math.max(pointerY - gap - height, 0)}px`;
}
