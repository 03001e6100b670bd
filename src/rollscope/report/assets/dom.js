// Elements and figures. Users' text only ever enters the page as text nodes.

const DATA = JSON.parse(document.getElementById("data").textContent);
const RUNS = DATA.runs;
const SEVERAL = RUNS.length > 1;
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const PALETTE = ["#3b7cf0", "#e8790f", "#16a173", "#d6409f", "#8b5cf6", "#0fa3c2", "#e04545", "#8a9a1c", "#a9744f", "#7b8798"];
RUNS.forEach((run, place) => {
  run.colour = PALETTE[place % PALETTE.length];
  run.dash = place < PALETTE.length ? "solid" : "dash";
});

/** Make an element from "tag.class.class". A plain object among the parts sets properties; the rest are children. */
function el(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat(Infinity)) {
    if (part?.constructor === Object) Object.assign(element, part);
    else if (part || part === 0) element.append(part);
  }
  return element;
}

const fill = (element, ...parts) => element.replaceChildren(...el("", parts).childNodes);
const section = (id, ...parts) => fill(document.getElementById(id), parts);
const heading = (title, ...controls) => el(".row.heading", el("h2", title), controls);
const swatch = (colour, dash) => el(`span.swatch.${dash ?? ""}`, { style: `color: ${colour}` });
const runLabel = (run) => el("span", swatch(run.colour, run.dash), run.name);
const whole = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size >= 1e12 || (size && size < 1e-3)) return value.toExponential(2);
  return value.toLocaleString("en-US", size >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
}

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  const [rounded, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  if (rounded < 3600) return `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const moment = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function select(label, options, changed) {
  const choices = options.map(([value, text]) => el("option", { value }, text));
  const element = el("select", { ariaLabel: label, onchange: () => changed(element.value) }, choices);
  return element;
}

/** A search box. `changed` gets a test for text that holds every word typed. */
function search(label, changed) {
  const element = el("input", { type: "search", placeholder: label, ariaLabel: label });
  element.oninput = () => {
    const words = element.value.toLowerCase().split(/\s+/).filter(Boolean);
    changed((text) => words.every((word) => text.toLowerCase().includes(word)));
  };
  return element;
}

function checkbox(label, changed) {
  return el("label", el("input", { type: "checkbox", onchange: (event) => changed(event.target.checked) }), ` ${label}`);
}

function table(style, headers, rows) {
  return el(".scroll", el(`table.${style}`, el("thead", el("tr", headers)), el("tbody", rows)));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** A grid that makes its cards a page at a time, since a run may have thousands. Each item has a `make()`. */
function cardGrid(items, page = 12) {
  const grid = el(".grid");
  const more = el("button.more", { onclick: () => show(4 * page) });
  function show(count) {
    const shown = grid.children.length;
    grid.append(...items.slice(shown, shown + count).map((item) => (item.card ??= item.make())));
    more.textContent = `Show more (${whole(items.length - grid.children.length)} left)`;
    more.hidden = grid.children.length === items.length;
  }
  show(page);
  return [grid, more];
}

