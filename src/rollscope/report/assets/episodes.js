// The table of episodes, which is filtered, sorted and paged in the browser.

const EPISODES_PER_PAGE = 15;
const SOURCE_OPTIONS = [
  ["all", "Training and evaluation"],
  ["training", "Training"],
  ["evaluation", "Evaluation"],
];

function episodesSection(section) {
  const note = el("p.soft.heading");
  const episodeTable = new EpisodeTable();
  const controls = [
    viewCheckbox("Last tenth of the run", "onlyLastTenth"),
    viewCheckbox("Can be replayed", "onlyReplayable"),
    select("Source", SOURCE_OPTIONS, (episodeSource) => changeView({ episodeSource }), VIEW.episodeSource),
    searchBox("Search episodes", "episodesSearch"),
  ];
  section.append(heading("Episodes", controls), note, episodeTable.card);
  return () => {
    const episodes = shownRuns().flatMap(episodesOf);
    redraw(note, inspect && "Click an episode to step through it. ", noteOnMissingEpisodes(episodes.length));
    episodeTable.show(episodes);
    return episodes.length > 0;
  };
}

function noteOnMissingEpisodes(listedCount) {
  const total = sumOf(shownRuns().map((run) => run.episodes.total));
  if (listedCount >= total) return null;
  return (
    `The table holds ${formatInteger(listedCount)} of ${formatInteger(total)} episodes: the highest and lowest in ` +
    "each column, the latest, and an even sample. rs.load_run and rollscope export give them all."
  );
}

/** Turn the rows that `episodes.py` writes into objects. `valueIn(column)` gives the return, length or a metric. */
function episodesOf(run) {
  const mediaByEpisode = new Map(run.media.map((item) => [item.episode, item]));
  const columnIndexes = new Map(run.episodes.columns.map((name, index) => [name, index]));
  return run.episodes.rows.map((row, order) => {
    const [id, iteration, evaluation, seed, terminated, replayable, values] = row;
    return {
      run,
      order,
      id,
      iteration,
      seed,
      source: evaluation ? "evaluation" : "training",
      ending: terminated ? "terminated" : "truncated",
      replayable: Boolean(replayable) || isInStepLog(run, id),
      hasActions: Boolean(replayable),
      mediaItem: mediaByEpisode.get(id),
      valueIn: (column) => values[columnIndexes.get(column)],
    };
  });
}

/** The step log takes an episode by the number at the end of its id. */
function isInStepLog(run, id) {
  return (
    run.step_log_every > 0 &&
    Number(
      id
        .replace(/-seat\d+$/, "")
        .split("-")
        .pop(),
    ) %
      run.step_log_every ===
      0
  );
}

/**
 * Return the table's columns. Each has a `name` and a `sortKey(episode)`. Its cells show `content(episode)`, or else
 * the sort key as a number. One that `isText` is aligned to the left. Those that a phone has room for come first.
 */
function episodeColumns() {
  const valueColumn = (name) => ({ name, sortKey: (episode) => episode.valueIn(name) });
  const textColumn = (name, sortKey, content = sortKey) => ({ name, isText: true, sortKey, content });
  const [returns, lengths, ...metrics] = [...new Set(shownRuns().flatMap((run) => run.episodes.columns))].map(
    valueColumn,
  );
  return [
    textColumn("episode", (episode) => episode.order, episodeCell),
    returns,
    lengths,
    {
      name: "iteration",
      sortKey: (episode) => episode.iteration,
      content: (episode) => formatInteger(episode.iteration),
    },
    hasSeveralRuns() &&
      textColumn(
        "run",
        (episode) => episode.run.name,
        (episode) => runLabel(episode.run),
      ),
    ...metrics,
    textColumn("end", (episode) => episode.ending),
    {
      name: "seed",
      sortKey: (episode) => (episode.seed == null ? null : Number(episode.seed)),
      content: (episode) => episode.seed ?? NO_VALUE,
    },
    textColumn("replay", (episode) => (episode.replayable ? 0 : 1), replayCell),
  ].filter(Boolean);
}

class EpisodeTable {
  constructor() {
    this.page = 0;
    this.lastChoices = null;
    this.head = el("tr");
    this.body = el("tbody");
    this.range = el("span.soft");
    // They are never disabled, which would take the focus from the one that was just pressed.
    this.previousButton = el("button", { onclick: () => this.turnPage(-1) }, "Previous");
    this.nextButton = el("button", { onclick: () => this.turnPage(1) }, "Next");
    const pager = el(".row.pager", this.range, this.previousButton, this.nextButton);
    this.card = el(".card", el(".scroll", el("table", el("thead", this.head), this.body)), pager);
  }

  turnPage(by) {
    this.page += by;
    render();
  }

  show(episodes) {
    const columns = episodeColumns();
    const sortColumn = columns.find((column) => column.name === VIEW.sortColumn) ?? columns[0];
    const matches = matcher(VIEW.episodesSearch);
    const matching = episodes.filter((episode) => passesFilters(episode, matches));
    matching.sort((first, second) => compareEpisodes(first, second, sortColumn));

    const { episodesSearch, episodeSource, onlyReplayable, onlyLastTenth, sortsDown } = VIEW;
    const choices = JSON.stringify([
      episodesSearch,
      episodeSource,
      onlyReplayable,
      onlyLastTenth,
      sortsDown,
      sortColumn.name,
    ]);
    const lastPage = Math.max(Math.ceil(matching.length / EPISODES_PER_PAGE) - 1, 0);
    this.page = choices === this.lastChoices ? clamp(this.page, 0, lastPage) : 0;
    this.lastChoices = choices;
    const start = this.page * EPISODES_PER_PAGE;
    const shown = matching.slice(start, start + EPISODES_PER_PAGE);

    redraw(
      this.head,
      columns.map((column) => episodeHeader(column, column === sortColumn)),
    );
    this.showRows(episodeRows(shown, columns, episodes));
    const range = `${formatInteger(start + 1)}–${formatInteger(start + shown.length)} of ${formatInteger(matching.length)}`;
    redraw(this.range, matching.length > 0 ? range : "No episode matches.");
    this.previousButton.ariaDisabled = this.page === 0;
    this.nextButton.ariaDisabled = this.page === lastPage;
  }

  /** A row that is there already stays, so that a click on it is not lost when others arrive. */
  showRows(rows) {
    const oldRows = [...this.body.children];
    arrange(
      this.body,
      rows.map((row) => oldRows.find((old) => old.isEqualNode(row)) ?? row),
    );
  }
}

function passesFilters(episode, matches) {
  if (VIEW.episodeSource !== "all" && VIEW.episodeSource !== episode.source) return false;
  if (VIEW.onlyReplayable && !episode.replayable) return false;
  if (VIEW.onlyLastTenth && episode.iteration <= episode.run.episodes.late_after) return false;
  return matches(hasSeveralRuns() ? `${episode.id} ${episode.run.name}` : episode.id);
}

/** Episodes without a value come last either way, and among equals those that can be replayed come first. */
function compareEpisodes(first, second, column) {
  const firstKey = column.sortKey(first);
  const secondKey = column.sortKey(second);
  const direction = VIEW.sortsDown ? -1 : 1;
  if (firstKey == null && secondKey != null) return 1;
  if (firstKey != null && secondKey == null) return -1;
  if (firstKey > secondKey) return direction;
  if (firstKey < secondKey) return -direction;
  return second.replayable - first.replayable;
}

function episodeHeader({ name, isText }, isSorted) {
  const sort = () => changeView({ sortColumn: name, sortsDown: VIEW.sortColumn === name && !VIEW.sortsDown });
  const header = el(isText ? "th.text" : "th", el("button", { title: name, onclick: sort }, name));
  if (isSorted) header.ariaSort = VIEW.sortsDown ? "descending" : "ascending";
  return header;
}

function episodeRows(shown, columns, allEpisodes) {
  const spans = columns.map((column) => (column.content ? 0 : spanOf(allEpisodes.map(column.sortKey))));
  return shown.map((episode) => {
    const cells = columns.map((column, place) => {
      const content = column.content ? column.content(episode) : formatNumber(column.sortKey(episode), spans[place]);
      return el(column.isText ? "td.text" : "td", content);
    });
    return el("tr", cells);
  });
}

function episodeCell({ run, id, replayable }) {
  if (!inspect || !replayable) return id;
  return el("button", { title: "Step through this episode", value: run.id, onclick: () => inspect(run, id) }, id);
}

/** The command that replays an episode, if that can be done, and a button for its video, if it has one. */
function replayCell(episode) {
  const { run, mediaItem } = episode;
  const watchButton = mediaItem && el("button", { onclick: () => watchMedia(run.id, mediaItem) }, "Watch");
  if (!episode.replayable) {
    const title = "Its actions were not kept. With replay.keep = 'all', those of every seeded episode are.";
    return [el("span.soft", { title }, "not kept"), watchButton];
  }
  const flags = episode.hasActions ? "" : " --html";
  const command = el("code", `rollscope replay ${run.argument} ${quoteForShell(episode.id)}${flags}`);
  const copyButton = el("button", { title: command.textContent }, "Copy");
  copyButton.onclick = () => copyToClipboard(command, copyButton);
  return [watchButton, copyButton, command];
}

function quoteForShell(text) {
  if (/^[\w.-]+$/.test(text)) return text;
  return `'${text.replaceAll("'", "'\\''")}'`;
}

async function copyToClipboard(command, button) {
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers may deny the clipboard to a local file.
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => {
    button.textContent = "Copy";
  }, 1500);
}
