// Where each run's time went, and how fast it ran.

const PHASES = {
  sample: { name: "sampling", colour: COLOURS.blue },
  learn: { name: "learning", colour: COLOURS.green },
  evaluate: { name: "evaluation", colour: COLOURS.orange },
  video: { name: "video", colour: COLOURS.violet },
  other: { name: "logs, checkpoints and the rest", colour: COLOURS.grey },
};

const MAX_PHASE_CARDS = 4;
const SPEED_SOURCE = { key: "time/env_steps_per_s", kind: "value" };

function timeSection(section) {
  const phases = el(".stack");
  const pair = el(".pair");
  section.append(heading("Where the time went"), pair);
  const speedChart = {
    title: "Env steps a second",
    note: "by iteration",
    getSeries: () => seriesOf([SPEED_SOURCE]),
    getYAxis: () => ({ rangemode: "tozero", exponentformat: "SI", minexponent: 3 }),
  };
  return () => {
    const groups = shownGroups().filter((group) => group.runs.some((run) => run.totals.iteration));
    redraw(phases, groups.slice(0, MAX_PHASE_CARDS).map(phasesCard));
    arrange(pair, phases, curveCard("speed", speedChart));
    return groups.length > 0;
  };
}

/** The time of a run, or of all its seeds, by phase, as a divided bar and as a table. */
function phasesCard(group) {
  const byPhase = Object.keys(PHASES).map((phase) => [phase, sumOf(group.runs.map((run) => run.seconds[phase]))]);
  const totalSeconds = sumOf(byPhase.map(([, seconds]) => seconds));
  const barParts = [];
  const rows = [];
  for (const [phase, seconds] of byPhase) {
    if (seconds <= 0) continue;
    const { name, colour } = PHASES[phase];
    const percent = (100 * seconds) / totalSeconds;
    barParts.push(el("div", { style: `flex: ${percent}; background: ${colour}` }));
    rows.push(
      el("tr", el("td", swatch(colour), name), el("td", formatDuration(seconds)), el("td", `${percent.toFixed(1)}%`)),
    );
  }
  const title = hasSeveralRuns() ? groupLabel(group) : "By phase";
  return el(
    ".card",
    el("h3", title, " ", el("span.soft", `${formatDuration(totalSeconds)} in all`)),
    el(".phases", barParts),
    table([], rows),
  );
}
