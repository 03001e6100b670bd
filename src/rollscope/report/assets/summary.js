// The top of the page: each run's headline stats, and the settings in which runs differ.

const MAX_DIFFERENCES = 12;
// How many episodes `train/return/recent` is the mean of.
const RECENT_EPISODES = 100;

function showSummary() {
  const summary = HAS_SEVERAL_RUNS ? severalRunsSummary() : oneRunSummary(RUNS[0]);
  fillSection("summary", summary, noticeOfWhatWasLeftOut());
}

function oneRunSummary(run) {
  const tiles = headlineStats(run).map(({ name, value, note }) =>
    el(".card", el(".soft", name), el(".stat", value), el(".soft", note)),
  );
  const lastResult = run.logged_at && ` · last result ${formatDate(run.logged_at)}`;
  return [el(".row", el("h1", run.name), statusBadge(run)), el("p.soft", run.env, lastResult), el(".tiles", tiles)];
}

function severalRunsSummary() {
  const envs = new Set(RUNS.map((run) => run.env));
  const title = el("div", el("h1", formatCount(RUNS.length, "run")), el("p.soft", [...envs].join(", ")));
  const statNames = headlineStats(RUNS[0]).map((stat) => stat.name);
  const runsTable = table(headerCells(["Run", ...statNames, ""]), RUNS.map(runRow));
  return el(".stack", title, el(".card", runsTable), el(".card", { id: "differences" }, differingSettings()));
}

function runRow(run) {
  const statCells = headlineStats(run).map((stat) => el("td", { title: stat.note }, stat.value));
  return el("tr", el("td", el("b", runLabel(run))), statCells, el("td", statusBadge(run)));
}

function differingSettings() {
  const rows = DATA.settings.filter((row) => row.differs);
  if (rows.length === 0) return "Their settings are the same.";
  const hiddenCount = rows.length - MAX_DIFFERENCES;
  return [
    settingsTable(rows.slice(0, MAX_DIFFERENCES), "Settings that differ"),
    hiddenCount > 0 && el("p.soft", `${hiddenCount} more differ, under Settings.`),
  ];
}

function statusBadge(run) {
  if (run.reached) return el("span.badge.good", { title: `Reached ${run.reached}` }, "finished");
  if (!run.logged_at) return el("span.badge.open", "no results yet");
  if (run.has_limit) return el("span.badge.open", "limit not reached");
  return null;
}

/** Return the stats at the top of the page, each with its `name`, its `value` and a `note`. */
function headlineStats({ totals, evaluated }) {
  const envSteps = totals.env_steps ?? 0;
  const episodes = totals.episodes ?? 0;
  const seconds = totals["time/total_s"];
  return [
    {
      name: "Training return",
      value: formatNumber(totals["train/return/recent"]),
      note: episodes ? `mean of the last ${Math.min(episodes, RECENT_EPISODES)}` : "none has ended",
    },
    {
      name: "Evaluation return",
      value: formatNumber(evaluated.mean),
      note: evaluated.count
        ? `mean of ${formatInteger(evaluated.count)}, iteration ${formatInteger(evaluated.iteration)}`
        : "not evaluated",
    },
    {
      name: "Env steps",
      value: formatInteger(envSteps),
      note: formatCount(totals.iteration ?? 0, "iteration"),
    },
    {
      name: "Episodes",
      value: formatInteger(episodes),
      note: totals.restarts ? formatCount(totals.restarts, "restart") : "in training",
    },
    {
      name: "Time",
      value: seconds ? formatDuration(seconds) : NO_VALUE,
      note: seconds ? `${formatNumber(Math.round(envSteps / seconds))} env steps a second` : "",
    },
  ];
}

function noticeOfWhatWasLeftOut() {
  const notes = [];
  for (const run of RUNS) {
    const prefix = HAS_SEVERAL_RUNS ? `${run.name}: ` : "";
    notes.push(...run.notes.map((note) => prefix + note));
  }
  if (notes.length === 0) return null;
  return el("p.notice", notes.join(" "), " The run folder has everything.");
}
