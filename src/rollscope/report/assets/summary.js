// The top of the page: how each run stands, its headline stats, and the settings in which runs differ.

const MAX_DIFFERENCES = 8;
// More columns than this cannot be read side by side.
const MAX_GROUPS_WITH_DIFFERENCES = 8;
const MAX_NOTICES = 6;
// How many episodes `train/return/recent` is the mean of.
const RECENT_EPISODES = 100;
const STATE_CLASSES = { running: "running", finished: "good", failed: "bad", stopped: "open", unreadable: "bad" };

function summarySection(header) {
  // Apart, so that a selection in an error survives the next result.
  const [top, notices, stats] = [el("div"), el("div"), el("div")];
  header.append(top, notices, stats);
  return () => {
    document.title = `${RUNS.length > 4 ? formatCount(RUNS.length, "run") : RUNS.map((run) => run.name).join(", ")} · rollscope`;
    redraw(top, RUNS.length === 1 ? oneRunTitle(RUNS[0]) : severalRunsTitle());
    redraw(notices, noticeElements());
    if (RUNS.length === 1) redraw(stats, el(".tiles", headlineStats(RUNS).map(statTile)));
    else redraw(stats, RUNS.length > 0 && el(".stack.below", el(".card.runs", runsTable()), differencesCard()));
    return true;
  };
}

function oneRunTitle(run) {
  const lastResult = run.result_at && ` · last result ${formatDate(run.result_at)}`;
  const allRunsLink = new URLSearchParams(location.search).has("run") && el("a", { href: "./" }, "‹ All runs");
  return [allRunsLink, el(".row", el("h1", run.name), statusBadge(run)), el("p.soft", run.env, lastResult)];
}

function severalRunsTitle() {
  if (RUNS.length === 0) {
    return [el("h1", "No runs yet"), el("p.soft", `Runs will be listed as they appear in ${DATA.folders.join(", ")}.`)];
  }
  const envs = new Set(RUNS.map((run) => run.env));
  return [el("h1", formatCount(RUNS.length, "run")), el("p.soft", [...envs].join(", "))];
}

function statTile({ name, value, note }) {
  return el(".card", el(".soft", name), el(".stat", value), el(".soft", note));
}

function runsTable() {
  const statNames = headlineStats([]).map((stat) => stat.column ?? stat.name);
  return table(headerCells([isGrouped() ? "Setting" : "Run", ...statNames, ""]), GROUPS.map(groupRow));
}

function groupRow(group) {
  const statCells = headlineStats(group.runs).map((stat) => el("td", { title: stat.note }, stat.value));
  const runLinks = group.runs.map(
    (run) => inspect && el("a", { href: `?run=${run.id}`, title: run.name }, linkText(run, group)),
  );
  const byState = groupBy(group.runs, stateOf);
  const badges = [...byState.values()].map((runs) => statusBadge(runs[0], group.runs.length > 1 && `${runs.length} `));
  const name = el("td", legendButton({ ...group, label: group.name }), el("span.links", runLinks));
  return el("tr", name, statCells, el("td", badges));
}

function linkText(run, group) {
  return group.runs.length > 1 ? `${group.runs.indexOf(run) + 1}` : "open";
}

function differencesCard() {
  const rows = DATA.settings.filter((row) => row.differs && !(isGrouped() && row.name === "seed"));
  if (GROUPS.length > MAX_GROUPS_WITH_DIFFERENCES || (isGrouped() && rows.length <= 1)) return null;
  if (rows.length === 0) return el(".card", { id: "differences" }, "Their settings are the same.");
  if (rows.length > MAX_DIFFERENCES)
    return el("p.soft", `They differ in ${rows.length} settings, listed under Settings.`);
  return el(".card", { id: "differences" }, settingsTable(rows, "Settings that differ"));
}

function stateOf(run) {
  if (run.problem) return "unreadable";
  return run.state === "stopped" && run.reached ? "finished" : run.state;
}

function statusBadge(run, prefix = "") {
  const state = stateOf(run);
  const text = state === "running" && !inspect ? "running when this was written" : state;
  const title = state === "finished" ? `Reached ${run.reached}` : "";
  return el(`span.badge.${STATE_CLASSES[state]}`, { title }, prefix, text);
}

/** Return the stats of a run, or their means over seeds. Each has a `name`, a `value` and a `note`. */
function headlineStats(runs) {
  const meanOver = (valueOf) => meanOf(runs.map(valueOf).filter((value) => value != null));
  const total = (key) => Math.round(meanOver((run) => run.totals[key]) ?? 0);
  const seconds = meanOver((run) => run.totals["time/total_s"]);
  const recentOf = (run) => run.totals["train/return/recent"];
  const evaluated = runs[0]?.evaluated ?? {};
  return [
    {
      name: "Training return",
      column: `Training return (last ${RECENT_EPISODES})`,
      value: formatNumber(meanOver(recentOf), spanOf(RUNS.map(recentOf))),
      note: total("episodes") ? `mean of the last ${Math.min(total("episodes"), RECENT_EPISODES)}` : "none has ended",
    },
    {
      name: "Evaluation return",
      value: formatNumber(
        meanOver((run) => run.evaluated.mean),
        spanOf(RUNS.map((run) => run.evaluated.mean)),
      ),
      note: evaluated.count
        ? `mean of ${formatInteger(evaluated.count)}, iteration ${formatInteger(evaluated.iteration)}`
        : "not evaluated",
    },
    { name: "Env steps", value: formatInteger(total("env_steps")), note: formatCount(total("iteration"), "iteration") },
    {
      name: "Episodes",
      value: formatInteger(total("episodes")),
      note: total("restarts") ? formatCount(total("restarts"), "restart") : "in training",
    },
    {
      name: "Time",
      value: seconds ? formatDuration(seconds) : NO_VALUE,
      note: seconds ? `${formatNumber(Math.round(total("env_steps") / seconds))} env steps a second` : "",
    },
  ];
}

/** Return what the reader must know first: errors, logs that are still being read, and what was left out. */
function noticeElements() {
  const named = (run, text) => (hasSeveralRuns() ? `${run.name}: ${text}` : text);
  const errors = RUNS.flatMap((run) => [run.problem, run.error].filter(Boolean).map((text) => named(run, text)));
  const shareRead = meanOf(RUNS.map((run) => run.share_read));
  const notes = [...new Set(RUNS.flatMap((run) => run.notes))];
  return [
    errors.slice(0, MAX_NOTICES).map((text) => el("pre.notice.error", text)),
    errors.length > MAX_NOTICES && el("p.notice.error", `${errors.length - MAX_NOTICES} more runs have errors.`),
    shareRead !== null && shareRead < 1 && el("p.notice", `Reading the logs: ${Math.floor(100 * shareRead)}%`),
    DATA.left_out?.slice(0, MAX_NOTICES).map((text) => el("p.notice", text)),
    notes.length > 0 && el("p.notice", notes.slice(0, MAX_NOTICES).join(" "), " The run folder has everything."),
  ];
}
