// Drawing with Plotly. A page may have thousands of plots, so each is drawn only when it comes near the screen.

const IS_TOUCH_SCREEN = matchMedia("(pointer: coarse)").matches;
// All plots share one step axis, so that they can be read against each other.
const LAST_STEP = Math.max(1, ...RUNS.flatMap((run) => run.curves).map((curve) => curve.env_steps.at(-1)));

// Every plot, by its element.
const PLOTS = new Map();

class Plot {
  /** `makeTraces()` returns Plotly's traces, and `makeYAxis()` any changes to the y axis. Both run at each drawing. */
  constructor(label, makeTraces, makeYAxis = () => ({})) {
    this.element = el("div", { role: "img", ariaLabel: label });
    this.makeTraces = makeTraces;
    this.makeYAxis = makeYAxis;
    this.needsDrawing = true;
    this.isNearScreen = false;
    this.lastSize = null;
    PLOTS.set(this.element, this);
    nearScreenObserver.observe(this.element);
    resizeObserver.observe(this.element);
  }

  draw() {
    this.needsDrawing = false;
    const config = { displayModeBar: false, showTips: false, doubleClick: "reset" };
    Plotly.react(this.element, this.makeTraces(), plotLayout(this.makeYAxis()), config);
  }

  /** Draw the plot again: now if it is near the screen, and otherwise when it gets there. */
  refresh() {
    this.needsDrawing = true;
    if (this.isNearScreen) this.draw();
  }
}

const nearScreenObserver = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) {
      const plot = PLOTS.get(entry.target);
      plot.isNearScreen = entry.isIntersecting;
      if (plot.isNearScreen && plot.needsDrawing) plot.draw();
    }
  },
  { rootMargin: "600px" },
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

function plotLayout(yAxisChanges) {
  const axis = {
    gridcolor: themeColour("grid"),
    zeroline: false,
    automargin: true,
    // On a touch screen, dragging scrolls the page.
    fixedrange: IS_TOUCH_SCREEN,
    ticks: "",
    ticklabelstandoff: 4,
  };
  return {
    margin: { l: 36, r: 8, t: 6, b: 30 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: themeColour("soft") },
    hoverlabel: { bgcolor: themeColour("card"), font: { color: themeColour("text"), size: 12 }, align: "left" },
    hovermode: "closest",
    hoverdistance: 60,
    showlegend: false,
    dragmode: IS_TOUCH_SCREEN ? false : "zoom",
    xaxis: { ...axis, title: { text: "env steps", standoff: 4, font: { size: 11 } }, range: [0, 1.03 * LAST_STEP] },
    yaxis: { ...axis, exponentformat: "e", minexponent: 4, ...yAxisChanges },
  };
}
