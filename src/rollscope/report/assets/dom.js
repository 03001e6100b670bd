// Making elements and controls. Users' text only ever enters the page as text nodes.

const FOCUSABLE = "a, button, input, select, summary";

/**
 * Make an element, as in `el("td.soft", { title: "Why" }, "text")`.
 *
 * `spec` is a tag and any classes, joined by dots. With no tag, it makes a div. A plain object among the `parts` sets
 * properties, and the rest are children. Arrays are flattened. `false`, `null` and "" are skipped, so that
 * `condition && el(...)` makes an optional child.
 */
function el(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat(Infinity)) {
    if (part?.constructor === Object) {
      Object.assign(element, part);
    } else if (part || part === 0) {
      element.append(part);
    }
  }
  return element;
}

/** Make some elements the children of another. Those that are in place stay there, with their focus and their video. */
function arrange(parent, ...parts) {
  const children = parts.flat(Infinity).filter(Boolean);
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) {
    if (!wanted.has(child)) child.remove();
  }
  children.forEach((child, index) => {
    if (parent.childNodes[index] !== child) parent.insertBefore(child, parent.childNodes[index] ?? null);
  });
}

/**
 * Replace an element's children with new `parts`, which are as `el` takes them. If they look the same, nothing happens.
 * Otherwise the focus and the scrolling of tables are carried over. So a handler in them must not hold on to data.
 */
function redraw(parent, ...parts) {
  const fresh = [...el("div", parts).childNodes];
  const old = [...parent.childNodes];
  if (fresh.length === old.length && fresh.every((node, index) => node.isEqualNode(old[index]))) return;
  const focusPlace = [...parent.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolls = [...parent.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  parent.replaceChildren(...fresh);
  parent.querySelectorAll(".scroll").forEach((box, index) => {
    if (scrolls[index]?.some(Boolean)) box.scrollTo(...scrolls[index]);
  });
  parent.querySelectorAll(FOCUSABLE)[focusPlace]?.focus({ preventScroll: true });
}

/** Return a function `(key, make)` that gives the same element for a key each time, and calls `make()` the first. */
function elementCache() {
  const elements = new Map();
  return (key, make) => {
    if (!elements.has(key)) elements.set(key, make());
    return elements.get(key);
  };
}

function heading(title, ...controls) {
  return el(".row.heading", el("h2", title), controls);
}

/** A short sample of a line, for legends. `dash` is "solid", "dash", "dot" or "diamond". */
function swatch(colour, dash = "") {
  return el(`span.swatch.${dash}`, { style: `color: ${colour}` });
}

function table(headers, rows, className = "") {
  return el(".scroll", el(`table.${className}`, el("thead", el("tr", headers)), el("tbody", rows)));
}

function headerCells(names) {
  return names.map((name) => el("th", name));
}

/** A menu. Each option is a `[value, text]` pair, and `onChange` gets the chosen value. */
function select(label, options, onChange, chosen) {
  const menu = el("select", { ariaLabel: label }, optionElements(options));
  if (options.some(([value]) => value === chosen)) menu.value = chosen;
  menu.onchange = () => onChange(menu.value);
  return menu;
}

function optionElements(options) {
  return options.map(([value, text]) => el("option", { value }, text));
}

function checkbox(label, checked, onChange) {
  const input = el("input", { type: "checkbox", checked });
  input.onchange = () => onChange(input.checked);
  return el("label", input, ` ${label}`);
}

/** Return a Map from each key to the items that have it, in the order in which the keys first appear. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** Return the JSON that was written into the page. */
function embeddedData() {
  return JSON.parse(document.getElementById("data").textContent);
}
