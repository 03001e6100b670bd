// The runs' data. `PageState.for_page` and `RunSummary.for_page` list what it holds. It is never changed in place, so
// whatever is worked out from a part can be kept with that part.

const COLOURS = {
  blue: "#3b7cf0",
  orange: "#e8790f",
  green: "#16a173",
  pink: "#d6409f",
  violet: "#8b5cf6",
  cyan: "#0fa3c2",
  red: "#e04545",
  olive: "#8a9a1c",
  brown: "#a9744f",
  grey: "#7b8798",
};
// The fields of `Point` in curves.py.
const POINT_FIELDS = ["env_steps", "iteration", "mean", "low", "high", "size", "std", "total", "results"];
const CLOCK_KEY = "time/total_s";

let DATA = null;
let RUNS = [];
// Opens the inspector, given a run and an episode's id. Only the live page has one.
let inspect = null;

function hasSeveralRuns() {
  return RUNS.length > 1;
}

/** Return a function that calls `compute(part)` once for each part of the data. */
function oncePerPart(compute) {
  const results = new WeakMap();
  return (part) => {
    if (!results.has(part)) results.set(part, compute(part));
    return results.get(part);
  };
}

const curvesByKey = oncePerPart((curves) => groupBy(curves, (curve) => curve.key));

function curvesOf(run, key) {
  return curvesByKey(run.curves).get(key) ?? [];
}

/** Return a curve with one list for each field of its points. */
const columnsOf = oncePerPart((curve) => {
  const rows = curve.last ? [...curve.points, curve.last] : curve.points;
  // A checkpoint may have been evaluated after a later one.
  const ordered = curve.on_demand ? rows.toSorted((first, second) => first[0] - second[0]) : rows;
  const columns = Object.fromEntries(POINT_FIELDS.map((field, index) => [field, ordered.map((row) => row[index])]));
  if (curve.kind === "value") {
    // A point that pools nothing has only its value.
    columns.low = columns.low.map((low, index) => low ?? columns.mean[index]);
    columns.high = columns.high.map((high, index) => high ?? columns.mean[index]);
  }
  return columns;
});

/** Return the key and the kind of each curve that any run has, once, in the order of the logs. */
function allSources() {
  const sources = new Map();
  for (const run of RUNS) {
    for (const { key, kind } of run.curves) sources.set(`${kind} ${key}`, { key, kind });
  }
  return [...sources.values()];
}

/** Return where some moments of a run lie on the chosen x axis. `moments` has the lists `env_steps` and `iteration`. */
function positionsOf(run, moments) {
  if (VIEW.axis !== "seconds") return moments[VIEW.axis] ?? moments.env_steps;
  const [clock] = curvesOf(run, CLOCK_KEY);
  if (!clock) return moments.iteration.map(() => 0);
  const { iteration, mean } = columnsOf(clock);
  const iterations = [0, ...iteration];
  const seconds = [0, ...mean];
  return moments.iteration.map((wanted) => interpolate(iterations, seconds, wanted));
}

/** Return the y at some x of a line through points with ascending `xs`. Beyond its ends, it is that of the end. */
function interpolate(xs, ys, x) {
  const next = countUpTo(xs, x);
  if (next === 0) return ys[0];
  if (next === xs.length) return ys.at(-1);
  return ys[next - 1] + ((ys[next] - ys[next - 1]) * (x - xs[next - 1])) / (xs[next] - xs[next - 1]);
}

/** Return how far the runs that are shown reach on the x axis. */
function lastPosition() {
  const field = VIEW.axis === "seconds" ? CLOCK_KEY : VIEW.axis;
  return Math.max(0, ...shownRuns().map((run) => run.totals[field] ?? 0)) || 1;
}
