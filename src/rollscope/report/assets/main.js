// The summary, the time and the settings, and the order in which the page is built.

const PHASES = {
  sample: ["sampling", PALETTE[0]],
  learn: ["learning", PALETTE[2]],
  evaluate: ["evaluation", PALETTE[1]],
  video: ["video", PALETTE[4]],
  other: ["logs, checkpoints and the rest", PALETTE[9]],
};

function badge(run) {
  if (run.reached) return el("span.badge.good", { title: `Reached ${run.reached}` }, "finished");
  if (!run.logged_at) return el("span.badge.open", "no results yet");
  return run.has_limit && el("span.badge.open", "limit not reached");
}

/** The headline figures, each as its name, its value and a note. */
function figures({ totals, evaluated }) {
  const [seconds, episodes] = [totals["time/total_s"], totals.episodes ?? 0];
  const scored = evaluated.count ? `mean of ${whole(evaluated.count)}, iteration ${whole(evaluated.iteration)}` : "not evaluated";
  return [
    ["Training return", number(totals["train/return/recent"]), episodes ? `mean of the last ${Math.min(episodes, 100)}` : "none has ended"],
    ["Evaluation return", number(evaluated.mean), scored],
    ["Env steps", whole(totals.env_steps ?? 0), counted(totals.iteration ?? 0, "iteration")],
    ["Episodes", whole(episodes), totals.restarts ? counted(totals.restarts, "restart") : "in training"],
    ["Time", seconds ? duration(seconds) : "–", seconds ? `${number(Math.round(totals.env_steps / seconds))} env steps a second` : ""],
  ];
}

function oneRunSummary(run) {
  const tiles = figures(run).map(([name, value, note]) => el(".card", el(".soft", name), el(".figure", value), el(".soft", note)));
  return [
    el(".row", el("h1", run.name), badge(run)),
    el("p.soft", run.env, run.logged_at && ` · last result ${moment(run.logged_at)}`),
    el(".tiles", tiles),
  ];
}

function severalRunsSummary() {
  const headers = ["Run", ...figures(RUNS[0]).map(([name]) => name), ""].map((name) => el("th", name));
  const rows = RUNS.map((run) => {
    const cells = figures(run).map(([, value, title]) => el("td", { title }, value));
    return el("tr", el("td", el("b", runLabel(run))), cells, el("td", badge(run)));
  });
  const differing = DATA.settings.filter((row) => row.differs);
  const more = differing.length > 12 && el("p.soft", `${differing.length - 12} more differ, under Settings.`);
  return el(
    ".stack",
    el("", el("h1", counted(RUNS.length, "run")), el("p.soft", [...new Set(RUNS.map((run) => run.env))].join(", "))),
    el(".card", table("", headers, rows)),
    el(".card", { id: "differences" }, differing.length ? [settingsTable(differing.slice(0, 12), "Settings that differ"), more] : "Their settings are the same."),
  );
}

function showSummary() {
  const notes = RUNS.flatMap((run) => run.notes.map((note) => `${SEVERAL ? `${run.name}: ` : ""}${note}`));
  const notice = notes.length > 0 && el("p.notice", notes.join(" "), " The run folder has everything.");
  section("summary", SEVERAL ? severalRunsSummary() : oneRunSummary(RUNS[0]), notice);
}

function phasesCard(run) {
  const total = Object.values(run.seconds).reduce((sum, seconds) => sum + seconds);
  const parts = Object.entries(run.seconds).filter(([, seconds]) => seconds > 0);
  const bar = parts.map(([phase, seconds]) => el("", { style: `flex: ${(100 * seconds) / total}; background: ${PHASES[phase][1]}` }));
  const rows = parts.map(([phase, seconds]) => {
    const [name, colour] = PHASES[phase];
    return el("tr", el("td", swatch(colour), name), el("td", duration(seconds)), el("td", `${((100 * seconds) / total).toFixed(1)}%`));
  });
  const title = el("h3", SEVERAL ? runLabel(run) : "By phase", " ", el("span.soft", `${duration(total)} in all`));
  return el(".card", title, el(".phases", bar), table("", [], rows));
}

function showTime() {
  const speeds = seriesWhere(({ key }) => key === "time/env_steps_per_s");
  if (!speeds.length) return;
  const speed = curveCard("Env steps a second", "by iteration", speeds, () => ({ rangemode: "tozero", exponentformat: "SI", minexponent: 3 }));
  section("time", heading("Where the time went"), el(".pair", RUNS.filter((run) => run.logged_at).map(phasesCard), speed));
}

const breakable = (name) => name.split(/(?<=\.)/).map((part) => [part, el("wbr")]);

function settingsTable(rows, title = "Setting") {
  const headers = [el("th", title), RUNS.map((run) => el("th", SEVERAL ? runLabel(run) : "Value"))];
  const row = ({ name, values, differs }) => el(differs ? "tr.differs" : "tr", el("td", breakable(name)), values.map((value) => el("td", value ?? "–")));
  return table("settings", headers, rows.map(row));
}

function showSettings() {
  const [card, view] = [el(".card"), { defaults: false, matches: () => true }];
  function change(changes) {
    const { defaults, matches } = Object.assign(view, changes);
    const found = DATA.settings.filter((row) => matches(row.name));
    const rows = found.filter((row) => defaults || row.changed || found.length < DATA.settings.length);
    const cut = DATA.settings.length < DATA.settings_in_all;
    fill(card, settingsTable(rows), cut && el("p.soft", `config.toml has all ${whole(DATA.settings_in_all)} settings.`));
  }
  change({});
  const controls = [checkbox("Show defaults too", (defaults) => change({ defaults })), search("Search settings", (matches) => change({ matches }))];
  section("settings", heading("Settings", controls), card);
}

showSummary();
section("learning", el(".pair", returnCard(), mediaCard()));
showComparisons();
showMetrics();
showHistograms();
showEpisodes();
showTime();
showSettings();
section("contents", [...document.querySelectorAll("section:not(:empty)")].map(({ id, dataset }) => el("a", { href: `#${id}` }, dataset.label)));
section(
  "footer",
  `Written ${moment(DATA.written_at)}. Drag on a chart to zoom, and double-click to go back.`,
  RUNS.some((run) => run.curves.some((curve) => curve.pooled)) &&
    " On long curves a point pools neighbouring iterations: its mean, deviation and range are those of all their values.",
);
