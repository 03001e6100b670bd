// Drawing with Plotly. A page may have thousands of plots, so each is drawn only when it comes near the screen.

const IS_TOUCH_SCREEN = matchMedia("(pointer: coarse)").matches;
const AXIS_TITLES = { env_steps: "env steps", iteration: "iterations", seconds: "seconds of training" };

// Every plot, by its element.
const PLOTS = new Map();
// Drawing a plot would end the drag that is zooming it.
let draggedPlot = null;

class Plot {
  /**
   * `id` names it in the view. `makeFigure()` runs at each drawing, and returns Plotly's `traces`, and any changes to
   * the `layout`, the `xAxis` and the `yAxis`. With `hasOwnX`, its x axis is not the one that all plots share.
   */
  constructor(id, label, makeFigure) {
    this.id = id;
    this.element = el("div", { role: "img", ariaLabel: label });
    this.element.addEventListener("pointerdown", () => (draggedPlot = this), true);
    this.makeFigure = makeFigure;
    // Gets the x that the pointer is at and its event, or null when it has left.
    this.onHover = () => {};
    this.needsDrawing = true;
    this.isNearScreen = false;
    this.lastSize = null;
    this.lastDrawn = null;
    PLOTS.set(this.element, this);
    nearScreenObserver.observe(this.element);
    resizeObserver.observe(this.element);
  }

  /** Return Plotly's `data` and `layout`. */
  figure() {
    const { traces, layout, xAxis, yAxis, hasOwnX } = this.makeFigure();
    const yZoom = VIEW.yZooms.find(([id]) => id === this.id)?.slice(1);
    const ownX = hasOwnX ? { range: undefined, fixedrange: true } : {};
    const ownY = hasOwnX ? { fixedrange: true } : yZoom && { range: yZoom };
    return { data: traces, layout: { ...plotLayout({ ...ownX, ...xAxis }, { ...yAxis, ...ownY }), ...layout } };
  }

  draw() {
    this.needsDrawing = false;
    const { data, layout } = this.figure();
    // Comparing takes far less time than drawing.
    const drawn = JSON.stringify([data, layout, this.element.clientWidth, this.element.clientHeight]);
    if (drawn === this.lastDrawn) return;
    const isFirst = this.lastDrawn === null;
    this.lastDrawn = drawn;
    const size = { width: this.element.clientWidth || undefined, height: this.element.clientHeight || undefined };
    const config = { displayModeBar: false, showTips: false, doubleClick: false, showAxisRangeEntryBoxes: false };
    Plotly.react(this.element, data, { ...layout, ...size }, config);
    if (isFirst) this.listen();
  }

  listen() {
    this.element.on("plotly_relayout", (changes) => this.takeZoom(changes));
    this.element.on("plotly_doubleclick", resetZoom);
    this.element.on("plotly_hover", ({ points, xvals, event }) => this.onHover(xvals?.[0] ?? points[0].x, event));
    this.element.addEventListener("pointerleave", () => this.onHover(null));
  }

  takeZoom(changes) {
    const rangeOf = (axis) => [changes[`${axis}.range[0]`], changes[`${axis}.range[1]`]];
    const view = {};
    if (rangeOf("xaxis").every(Number.isFinite)) view.zoom = rangeOf("xaxis");
    if (rangeOf("yaxis").every(Number.isFinite)) {
      view.yZooms = [...VIEW.yZooms.filter(([id]) => id !== this.id), [this.id, ...rangeOf("yaxis")]];
    }
    if (Object.keys(view).length > 0) changeView(view);
  }

  /** Draw the plot again: now if it is near the screen, and otherwise when it gets there. */
  refresh() {
    this.needsDrawing = true;
    if (this.isNearScreen && this !== draggedPlot) this.draw();
  }
}

addEventListener("pointerup", () => {
  const plot = draggedPlot;
  draggedPlot = null;
  // Plotly has yet to report the zoom.
  if (plot?.needsDrawing) setTimeout(() => plot.refresh());
});
addEventListener("pointercancel", () => (draggedPlot = null));

const nearScreenObserver = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) {
      const plot = PLOTS.get(entry.target);
      plot.isNearScreen = entry.isIntersecting;
      if (plot.isNearScreen && plot.needsDrawing) plot.draw();
    }
  },
  { rootMargin: "300px" },
);

const resizeObserver = new ResizeObserver((entries) => {
  for (const entry of entries) {
    const plot = PLOTS.get(entry.target);
    const { width, height } = entry.contentRect;
    const size = `${width} ${height}`;
    // A plot that a search has taken off the page has no width.
    if (width === 0 || size === plot.lastSize) continue;
    if (plot.lastSize) plot.refresh();
    plot.lastSize = size;
  }
});

function refreshAllPlots() {
  for (const plot of PLOTS.values()) plot.refresh();
}

function resetZoom() {
  changeView({ zoom: [], yZooms: [] });
}

matchMedia("(prefers-color-scheme: dark)").onchange = refreshAllPlots;

window.onbeforeprint = () => {
  for (const plot of PLOTS.values()) {
    if (plot.needsDrawing && plot.element.isConnected) plot.draw();
  }
};

/** Return one of page.css's colours, which follow the light or dark theme. */
function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function axisTitle(text) {
  return { text, standoff: 4, font: { size: 11 } };
}

function plotLayout(xAxisChanges, yAxisChanges) {
  const axis = {
    gridcolor: themeColour("grid"),
    zeroline: false,
    automargin: true,
    // On a touch screen, dragging scrolls the page.
    fixedrange: IS_TOUCH_SCREEN,
    ticks: "",
    ticklabelstandoff: 4,
  };
  const range = VIEW.zoom.length > 0 ? [...VIEW.zoom] : [0, 1.03 * lastPosition()];
  const spike = { showspikes: true, spikemode: "across", spikethickness: -2, spikedash: "solid", spikesnap: "cursor" };
  return {
    margin: { l: 36, r: 8, t: 6, b: 30 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: themeColour("soft") },
    hoverlabel: { bgcolor: themeColour("card"), font: { color: themeColour("text"), size: 12 }, align: "left" },
    hovermode: "x",
    hoverdistance: -1,
    showlegend: false,
    dragmode: IS_TOUCH_SCREEN ? false : "zoom",
    xaxis: {
      ...axis,
      ...spike,
      spikecolor: themeColour("line"),
      title: axisTitle(AXIS_TITLES[VIEW.axis]),
      range,
      ...xAxisChanges,
    },
    yaxis: { ...axis, exponentformat: "e", minexponent: 6, separatethousands: true, ...yAxisChanges },
  };
}
