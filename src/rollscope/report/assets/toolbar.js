// The controls that apply to every chart.

const AXIS_OPTIONS = [
  ["env_steps", "env steps"],
  ["iteration", "iterations"],
  ["seconds", "time"],
];
const BAND_OPTIONS = [
  ["std", "mean ± std"],
  ["range", "min to max"],
  ["none", "mean only"],
];

function toolbarSection(toolbar) {
  const axisMenu = select("X axis", AXIS_OPTIONS, (axis) => changeView({ axis, zoom: [] }), VIEW.axis);
  const bandMenu = select("What every chart's band shows", BAND_OPTIONS, (band) => changeView({ band }));
  const slider = el("input", { type: "range", min: 0, max: 0.99, step: 0.01, ariaLabel: "Smoothing" });
  slider.value = VIEW.smoothing;
  slider.oninput = () => changeView({ smoothing: slider.valueAsNumber });
  const smoothingText = el("output");
  const seedsBox = viewCheckbox("Group seeds", "groupsSeeds");
  const zoomButton = el("button", { onclick: resetZoom }, "Reset zoom");
  const showAllButton = el("button", { onclick: () => changeView({ hidden: [] }) }, "Show hidden lines");
  toolbar.append(
    el("label", "Axis ", axisMenu),
    el("label", "Band ", bandMenu),
    el("label.smoothing", "Smoothing ", slider, smoothingText),
    seedsBox,
    zoomButton,
    showAllButton,
  );

  return () => {
    if (document.activeElement !== bandMenu) bandMenu.value = bandKind();
    redraw(smoothingText, VIEW.smoothing.toFixed(2));
    seedsBox.hidden = !hasSeeds();
    zoomButton.hidden = VIEW.zoom.length + VIEW.yZooms.length === 0;
    showAllButton.hidden = VIEW.hidden.length === 0;
    return RUNS.some((run) => run.curves.length > 0);
  };
}
