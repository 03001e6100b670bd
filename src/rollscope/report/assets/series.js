// From result keys to the lines of a chart.
//
// A source is a `key` and a `kind` of curve, and may name a `stat` of that curve to draw in place of its mean.
// A series is one line:
//   x, mean, low, high, std, size, iteration, env_steps    one list each
//   kind, pooled, on_demand, key                           as the curve has them; a mean of seeds has the kind "seeds"
//   label, colour, dash                                    its name and its line; `dash` is as `swatch` takes it
//   id                                                     what hides it, when that is in `VIEW.hidden`
//   hidesBand                                              true to draw the mean alone
//   legendEntries                                          what the legend shows in its place, if anything

// The colour of a legend entry that explains a kind of line, and stands for no one run.
const TEXT_COLOUR = "inherit";
const BASELINE_COLOURS = [COLOURS.grey, COLOURS.brown, COLOURS.olive, COLOURS.violet];

// The other result keys that each kind of curve holds. Where a point pools iterations, a sum is that of an average one.
const STATS = {
  spread: {
    max: (columns) => columns.high,
    min: (columns) => columns.low,
    std: (columns) => columns.std,
    sum: (columns) => columns.total.map((total, index) => total / columns.results[index]),
    count: (columns) => columns.size.map((size, index) => size / columns.results[index]),
  },
  interval: {
    ci_low: (columns) => columns.low,
    ci_high: (columns) => columns.high,
    count: (columns) => columns.size,
    games: (columns) => columns.size,
  },
};

/** Return a series for each group that has each source, hidden ones included. */
function seriesOf(sources) {
  return GROUPS.flatMap((group) =>
    sources.flatMap((source) => [false, true].flatMap((onDemand) => groupSeries(group, source, onDemand))),
  );
}

function groupSeries(group, source, onDemand) {
  const lines = group.runs.flatMap((run) =>
    curvesOf(run, source.key)
      .filter((curve) => curve.kind === source.kind && curve.on_demand === onDemand)
      .map((curve) => lineOf(run, curve, source.stat)),
  );
  if (lines.length === 0) return [];
  const line = group.runs.length > 1 ? acrossSeeds(lines) : lines[0];
  const style = hasSeveralRuns() ? styleAmongRuns(group, line) : styleForOneRun(line);
  // An action's share is a mean of ones and zeros, whose spread adds nothing.
  const hidesBand = line.kind === "spread" && /^(train|eval)\/actions\//.test(line.key);
  return [{ ...line, ...style, hidesBand }];
}

function lineOf(run, curve, stat) {
  const columns = columnsOf(curve);
  const { key, kind, pooled, on_demand } = curve;
  const line = { ...columns, key, kind, pooled, on_demand, x: positionsOf(run, columns) };
  return stat ? { ...line, kind: "stat", mean: STATS[kind][stat](columns) } : line;
}

/** With one run, colour tells training from evaluation. */
function styleForOneRun(line) {
  if (line.on_demand) return { id: "evaluate()", label: "evaluate()", colour: COLOURS.pink, dash: "diamond" };
  if (isEvaluation(line)) return { id: "eval", label: "eval", colour: COLOURS.orange, dash: "solid" };
  const label = line.key.startsWith("train/") ? "train" : "value";
  return { id: label, label, colour: COLOURS.blue, dash: "solid" };
}

/** With several, colour is the group, and evaluation is dotted. */
function styleAmongRuns(group, line) {
  const groupStyle = { id: group.id, label: group.name, colour: group.colour, dash: group.dash };
  let sourceStyle;
  if (line.on_demand) {
    sourceStyle = { id: "evaluate()", label: "evaluate()", colour: TEXT_COLOUR, dash: "diamond" };
  } else if (isEvaluation(line) && !/\/(vs|match)\//.test(line.key)) {
    sourceStyle = { id: "eval", label: "eval", colour: TEXT_COLOUR, dash: "dot" };
  } else {
    return groupStyle;
  }
  const label = `${group.name} (${sourceStyle.label})`;
  return { ...groupStyle, label, dash: sourceStyle.dash, legendEntries: [groupStyle, sourceStyle] };
}

function isEvaluation(line) {
  return line.key.startsWith("eval/");
}

function isShown(series) {
  return !(series.legendEntries ?? [series]).some((entry) => VIEW.hidden.includes(entry.id));
}

/** Return a series for each baseline's mean return. Runs on one env share a line, where their baseline scores alike. */
function baselineSeries() {
  const found = shownRuns().flatMap((run) =>
    run.curves.flatMap((curve) => {
      const name = curve.key.match(/^eval\/vs\/([^/]+)\/return\/mean$/)?.[1];
      return name ? [{ name, run, line: lineOf(run, curve) }] : [];
    }),
  );
  const byName = groupBy(found, ({ name }) => name);
  return [...byName].flatMap(([name, entries], place) => {
    const alike = groupBy(entries, ({ run, line }) => `${run.env} ${line.on_demand} ${line.mean.at(-1)}`);
    const label = `${name} (baseline)`;
    const style = { id: label, label, colour: BASELINE_COLOURS[place % BASELINE_COLOURS.length], dash: "dash" };
    const longest = (group) => group.reduce((best, entry) => (entry.line.x.at(-1) > best.line.x.at(-1) ? entry : best));
    return [...alike.values()].map((group) => ({ ...longest(group).line, ...style, hidesBand: true }));
  });
}

/** Return values after the view's smoothing: a moving average whose weights fall off, as in TensorBoard. */
function smoothed(values) {
  const weight = clamp(VIEW.smoothing, 0, 0.99);
  let average = 0;
  // The average starts at zero, which the division makes up for.
  return values.map((value, index) => {
    average = weight * average + (1 - weight) * value;
    return average / (1 - weight ** (index + 1));
  });
}

/** Only a long curve of training is smoothed. An evaluation's score and its interval are shown as they were. */
function isSmoothed(series) {
  return VIEW.smoothing > 0 && !isEvaluation(series) && series.kind !== "counter";
}
