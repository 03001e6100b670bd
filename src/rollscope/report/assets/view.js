// What the reader has chosen. It is kept in the URL after the #, so it survives a reload and can be passed on.

const DEFAULT_VIEW = {
  // "env_steps", "iteration" or "seconds".
  axis: "env_steps",
  smoothing: 0,
  // What the band around every mean shows: "std", "range" or "none". Empty leaves it to the page.
  band: "",
  // The range of every chart's x axis, or nothing.
  zoom: [],
  // Triples of a chart's id and the ends of its y axis.
  yZooms: [],
  logCharts: [],
  largeCharts: [],
  // The ids of runs, of groups, and of the lines of a lone run.
  hidden: [],
  groupsSeeds: true,
  metricsSearch: "",
  histogramsSearch: "",
  settingsSearch: "",
  showsDefaults: false,
  episodesSearch: "",
  episodeSource: "all",
  onlyReplayable: false,
  onlyLastTenth: false,
  sortColumn: "return",
  sortsDown: false,
};
// Browsers refuse to change the URL many times a second.
const SAVE_VIEW_AFTER_MS = 100;

const VIEW = { ...DEFAULT_VIEW, ...savedView() };
let saveViewTimer = null;

function savedView() {
  try {
    const saved = JSON.parse(decodeURIComponent(location.hash.slice(1)));
    const isValid = ([name, value]) => value?.constructor === DEFAULT_VIEW[name]?.constructor;
    return Object.fromEntries(Object.entries(saved).filter(isValid));
  } catch {
    return {};
  }
}

function saveView() {
  const isChanged = ([name, value]) => JSON.stringify(value) !== JSON.stringify(DEFAULT_VIEW[name]);
  const changes = Object.entries(VIEW).filter(isChanged);
  const hash = changes.length > 0 ? `#${encodeURIComponent(JSON.stringify(Object.fromEntries(changes)))}` : "";
  history.replaceState(null, "", location.pathname + location.search + hash);
  saveViewTimer = null;
}

function changeView(changes) {
  Object.assign(VIEW, changes);
  if (saveViewTimer === null) saveView();
  clearTimeout(saveViewTimer);
  saveViewTimer = setTimeout(saveView, SAVE_VIEW_AFTER_MS);
  render();
}

/** Add an id to one of the view's lists, or take it out. */
function toggleInView(list, id) {
  const others = VIEW[list].filter((other) => other !== id);
  changeView({ [list]: others.length < VIEW[list].length ? others : [...others, id] });
}

/** A tick box for one of the view's flags. */
function viewCheckbox(label, name) {
  return checkbox(label, VIEW[name], (checked) => changeView({ [name]: checked }));
}

/** A search box for one of the view's texts. */
function searchBox(label, name) {
  const input = el("input", { type: "search", placeholder: label, ariaLabel: label, value: VIEW[name] });
  input.oninput = () => changeView({ [name]: input.value });
  return input;
}

/** Return a function that says whether a text holds every word of a search. */
function matcher(search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}
