// The cards that hold a chart, and grids of them.

const MAX_LEGEND_ENTRIES = 12;

// Every card that has been made, by its id. Its plot keeps it up to date.
const chartCards = elementCache();

/**
 * Return the card that charts some series. It is made once for each id.
 *
 * The options are its `title`, a `note`, `getSeries()`, which runs at each drawing, and if wanted `getYAxis()`, for
 * changes to that axis, and `isTall`.
 */
function curveCard(id, options) {
  return chartCards(id, () => new CurveChart(id, options).card);
}

class CurveChart {
  constructor(id, { title, note, getSeries, getYAxis = () => ({}), isTall = false }) {
    Object.assign(this, { id, getSeries, getYAxis, isTall });
    this.shownSeries = [];
    this.plot = new Plot(id, `Chart of ${title}`, () => this.makeFigure());
    this.plot.onHover = (x, event) => (x === null ? hideTooltip() : showTooltip(this.shownSeries, x, event));
    this.legend = el(".row.legend");
    this.logButton = toolButton("Log", "Log scale", () => this.toggleLog());
    const csvRows = () => csvRowsOf(this.getSeries().filter(isShown));
    this.card = chartFrame(this.plot, { title, note, legend: this.legend, tools: this.logButton, csvRows });
    this.card.classList.toggle("tall", isTall);
  }

  toggleLog() {
    VIEW.yZooms = VIEW.yZooms.filter(([id]) => id !== this.id);
    toggleInView("logCharts", this.id);
  }

  makeFigure() {
    const allSeries = this.getSeries();
    const isLog = VIEW.logCharts.includes(this.id);
    this.shownSeries = allSeries.filter(isShown);
    this.logButton.ariaPressed = isLog;
    const hasGaps = isLog && this.shownSeries.some((series) => series.mean.some((mean) => mean <= 0));
    redraw(this.legend, legendOf(allSeries), hasGaps && el("span", "A log scale leaves out values of 0 and below."));
    return {
      traces: this.shownSeries.flatMap((series) => tracesOf(series, isLog)),
      layout: resumeLayout(this.isTall || VIEW.largeCharts.includes(this.id)),
      yAxis: isLog ? { type: "log" } : this.getYAxis(),
    };
  }
}

/** A card round a plot, with its title and its buttons. `csvRows()` returns what its CSV file holds. */
function chartFrame(plot, { title, note, legend, tools, footer, csvRows }) {
  const enlargeButton = toolButton("⤢", "Enlarge", () => {
    toggleInView("largeCharts", plot.id);
    showSize();
    card.scrollIntoView({ block: "nearest" });
  });
  const buttons = el(
    ".tools",
    tools,
    toolButton("PNG", "Save as PNG", () => downloadPng(title, plot)),
    toolButton("CSV", "Save as CSV", () => downloadCsv(title, csvRows())),
    enlargeButton,
  );
  const titleRow = el(".chart-title", el("h3", title, " ", el("span.soft", note)), buttons);
  const card = el(".card.chart", titleRow, legend, el(".plot", plot.element), footer);

  function showSize() {
    const isLarge = VIEW.largeCharts.includes(plot.id);
    card.classList.toggle("large", isLarge);
    enlargeButton.ariaPressed = isLarge;
  }

  showSize();
  return card;
}

function toolButton(text, label, onclick) {
  return el("button", { title: label, ariaLabel: label, onclick }, text);
}

/** Return each distinct legend entry once, with those that explain a kind of line last. A click hides or shows it. */
function legendOf(seriesList) {
  const allEntries = seriesList.flatMap((series) => series.legendEntries ?? [series]);
  const entries = [...groupBy(allEntries, (entry) => entry.id).values()].map((same) => same[0]);
  // A lone curve is taken to be from training, so one from evaluation must say so.
  const isPlain = (series) => isShown(series) && (!isEvaluation(series) || /\/(vs|match)\//.test(series.key));
  if (!hasSeveralRuns() && entries.length === 1 && seriesList.every(isPlain)) return [];
  const coloured = entries.filter((entry) => entry.colour !== TEXT_COLOUR);
  const uncoloured = entries.filter((entry) => entry.colour === TEXT_COLOUR);
  const leftOut = coloured.length - MAX_LEGEND_ENTRIES;
  return [
    coloured.slice(0, MAX_LEGEND_ENTRIES).map(legendButton),
    leftOut > 0 && el("span", `and ${leftOut} more`),
    uncoloured.map(legendButton),
  ];
}

function legendButton({ id, label, colour, dash }) {
  const properties = { title: "Hide or show", value: id, ariaPressed: !VIEW.hidden.includes(id) };
  return el("button.toggle", properties, { onclick: () => toggleInView("hidden", id) }, swatch(colour, dash), label);
}

/** A grid and its "Show more" button. A run may have thousands of items, so `makeCard()` is called as each is shown. */
class CardGrid {
  constructor(firstCount, gridClass = "grid") {
    this.count = firstCount;
    this.items = [];
    this.grid = el(`.${gridClass}`);
    this.moreButton = el("button.more");
    this.moreButton.onclick = () => {
      this.count += 4 * firstCount;
      this.show(this.items);
    };
    this.element = el("div", this.grid, this.moreButton);
  }

  show(items) {
    this.items = items;
    arrange(
      this.grid,
      items.slice(0, this.count).map((item) => item.makeCard()),
    );
    const remaining = items.length - this.count;
    this.moreButton.hidden = remaining <= 0;
    redraw(this.moreButton, `Show more (${formatInteger(remaining)} left)`);
  }
}
