// The table of episodes: sorted, filtered and paged in the browser.

const PAGE_ROWS = 15;

function episodesOf(run) {
  const clips = new Map(run.media.filter((clip) => clip.episode).map((clip) => [clip.episode, clip]));
  const places = new Map(run.episodes.columns.map((name, place) => [name, place]));
  return run.episodes.rows.map(([id, iteration, evaluation, seed, terminated, replayable, values], order) => {
    const value = (name) => values[places.get(name)];
    return { run, order, id, iteration, evaluation, seed, terminated, replayable, value, clip: clips.get(id) };
  });
}

async function copy(code, button) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers may deny the clipboard to a local file.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

const shellWord = (text) => (/^[\w.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function replayCell({ run, id, replayable, clip }) {
  const play = clip && el("button", { onclick: () => watch(clip) }, "Watch");
  if (!replayable) {
    const title = "Its actions were not kept. With replay.keep = 'all', those of every seeded episode are.";
    return [el("span.soft", { title }, "not kept"), play];
  }
  const code = el("code", `rollscope replay ${run.argument} ${shellWord(id)}`);
  return [el("button", { onclick: (event) => copy(code, event.target) }, "Copy"), code, play];
}

/** Each column has a name, the key that sorts it, and what its cell shows. */
function episodeColumns() {
  const measured = [...new Set(RUNS.flatMap((run) => run.episodes.columns))];
  const ending = (each) => (each.terminated ? "terminated" : "truncated");
  return [
    { name: "episode", text: true, key: (each) => each.order, cell: (each) => each.id },
    SEVERAL && { name: "run", text: true, key: (each) => each.run.name, cell: (each) => runLabel(each.run) },
    { name: "iteration", key: (each) => each.iteration },
    ...measured.map((name) => ({ name, key: (each) => each.value(name) })),
    { name: "end", text: true, key: ending, cell: ending },
    { name: "seed", key: (each) => (each.seed == null ? null : Number(each.seed)), cell: (each) => each.seed ?? "–" },
    { name: "replay", text: true, key: (each) => -each.replayable, cell: replayCell },
  ].filter(Boolean);
}

/** Episodes without a value come last either way, and among equals those that can be replayed come first. */
function sorted(episodes, { key }, sign) {
  return [...episodes].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    return (a == null) - (b == null) || sign * ((a > b) - (a < b)) || other.replayable - one.replayable;
  });
}

function episodeTable(episodes, columns, view, change) {
  const found = episodes.filter((each) => {
    const source = each.evaluation ? "evaluation" : "training";
    const wanted = [source, "all"].includes(view.source) && (each.replayable || !view.replayable);
    const inPeriod = !view.late || each.iteration > each.run.episodes.late_after;
    return wanted && inPeriod && view.matches(SEVERAL ? `${each.id} ${each.run.name}` : each.id);
  });
  const first = view.page * PAGE_ROWS;
  const shown = sorted(found, view.column, view.sign).slice(first, first + PAGE_ROWS);
  const headers = columns.map((column) => {
    const active = column === view.column;
    const button = el("button", { title: column.name, onclick: () => change({ column, sign: active ? -view.sign : 1 }) }, column.name);
    return el(column.text ? "th.text" : "th", active && { ariaSort: view.sign > 0 ? "ascending" : "descending" }, button);
  });
  const cell = (each, column) => el(column.text ? "td.text" : "td", column.cell?.(each) ?? number(column.key(each)));
  const turn = (by, text, disabled) => el("button", { disabled, onclick: () => change({ page: view.page + by }) }, text);
  const range = found.length ? `${whole(first + 1)}–${whole(first + shown.length)} of ${whole(found.length)}` : "No episode matches.";
  return [
    table("", headers, shown.map((each) => el("tr", columns.map((column) => cell(each, column))))),
    el(".row.pager", el("span.soft", range), turn(-1, "Previous", !first), turn(1, "Next", first + PAGE_ROWS >= found.length)),
  ];
}

function showEpisodes() {
  const episodes = RUNS.flatMap(episodesOf);
  if (!episodes.length) return;
  const [columns, card] = [episodeColumns(), el(".card")];
  const column = columns.find(({ name }) => name === "return");
  const view = { column, sign: 1, source: "all", replayable: false, late: false, matches: () => true };
  function change(changes) {
    const scrolled = card.firstChild?.scrollLeft;
    fill(card, episodeTable(episodes, columns, Object.assign(view, { page: 0 }, changes), change));
    card.firstChild.scrollLeft = scrolled;
  }
  change({});
  const total = RUNS.reduce((sum, run) => sum + run.episodes.total, 0);
  const note =
    `The table holds ${whole(episodes.length)} of ${whole(total)} episodes: the highest and lowest in each column, ` +
    "the latest, and an even sample. rs.load_run and rollscope export give them all.";
  const sources = [["all", "Training and evaluation"], ["training", "Training"], ["evaluation", "Evaluation"]];
  const controls = [
    checkbox("Last tenth of the run", (late) => change({ late })),
    checkbox("Can be replayed", (replayable) => change({ replayable })),
    select("Source", sources, (source) => change({ source })),
    search("Search episodes", (matches) => change({ matches })),
  ];
  section("episodes", heading("Episodes", controls), episodes.length < total && el("p.soft.heading", note), card);
}

