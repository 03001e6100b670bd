// Where each run's time went, and how fast it ran.

const PHASES = {
  sample: { name: "sampling", colour: COLOURS.blue },
  learn: { name: "learning", colour: COLOURS.green },
  evaluate: { name: "evaluation", colour: COLOURS.orange },
  video: { name: "video", colour: COLOURS.violet },
  other: { name: "logs, checkpoints and the rest", colour: COLOURS.grey },
};

function showTime() {
  const speeds = seriesWhere((curve) => curve.key === "time/env_steps_per_s");
  if (speeds.length === 0) return;
  const speedAxis = () => ({ rangemode: "tozero", exponentformat: "SI", minexponent: 3 });
  const speedCard = curveCard("Env steps a second", "by iteration", speeds, speedAxis);
  const phaseCards = RUNS.filter((run) => run.logged_at).map(phasesCard);
  fillSection("time", heading("Where the time went"), el(".pair", phaseCards, speedCard));
}

/** A run's time by phase, as a divided bar and as a table. */
function phasesCard(run) {
  const totalSeconds = Object.values(run.seconds).reduce((sum, seconds) => sum + seconds);
  const barParts = [];
  const rows = [];
  for (const [phase, seconds] of Object.entries(run.seconds)) {
    if (seconds <= 0) continue;
    const { name, colour } = PHASES[phase];
    const percent = (100 * seconds) / totalSeconds;
    barParts.push(el("div", { style: `flex: ${percent}; background: ${colour}` }));
    rows.push(
      el("tr", el("td", swatch(colour), name), el("td", formatDuration(seconds)), el("td", `${percent.toFixed(1)}%`)),
    );
  }
  const title = HAS_SEVERAL_RUNS ? runLabel(run) : "By phase";
  return el(
    ".card",
    el("h3", title, " ", el("span.soft", `${formatDuration(totalSeconds)} in all`)),
    el(".phases", barParts),
    table([], rows),
  );
}
