// Making elements and controls. Users' text only ever enters the page as text nodes.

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

/** Replace an element's children with `parts`, which are as `el` takes them. */
function setChildren(element, ...parts) {
  element.replaceChildren(...el("div", parts).childNodes);
}

/** Fill one of the places in page.html. A section that is left empty is hidden. */
function fillSection(id, ...parts) {
  setChildren(document.getElementById(id), parts);
}

function heading(title, ...controls) {
  return el(".row.heading", el("h2", title), controls);
}

/** A short sample of a line, for legends. `dash` is "solid", "dash", "dot" or "diamond". */
function swatch(colour, dash = "") {
  return el(`span.swatch.${dash}`, { style: `color: ${colour}` });
}

function runLabel(run) {
  return el("span", swatch(run.colour, run.dash), run.name);
}

function table(headers, rows, className = "") {
  return el(".scroll", el(`table.${className}`, el("thead", el("tr", headers)), el("tbody", rows)));
}

function headerCells(names) {
  return names.map((name) => el("th", name));
}

/** A menu. Each option is a `[value, text]` pair, and `onChange` gets the chosen value. */
function select(label, options, onChange) {
  const optionElements = options.map(([value, text]) => el("option", { value }, text));
  const menu = el("select", { ariaLabel: label }, optionElements);
  menu.onchange = () => onChange(menu.value);
  return menu;
}

/** A search box. `onChange` gets a function that says whether a text holds every word that was typed. */
function searchBox(label, onChange) {
  const input = el("input", { type: "search", placeholder: label, ariaLabel: label });
  input.oninput = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
    onChange(matches);
  };
  return input;
}

function checkbox(label, onChange) {
  const input = el("input", { type: "checkbox" });
  input.onchange = () => onChange(input.checked);
  return el("label", input, ` ${label}`);
}

/** A grid and its "Show more" button. A run may have thousands of items, so `makeCard()` is called as each is shown. */
function cardGrid(items, firstCount = 12) {
  const grid = el(".grid");
  const moreButton = el("button.more", { onclick: () => showMore(4 * firstCount) });

  function showMore(count) {
    const start = grid.children.length;
    for (const item of items.slice(start, start + count)) {
      // Kept on the item, so that a new search shows the same card again.
      item.card ??= item.makeCard();
      grid.append(item.card);
    }
    const remaining = items.length - grid.children.length;
    moreButton.textContent = `Show more (${formatInteger(remaining)} left)`;
    moreButton.hidden = remaining === 0;
  }

  showMore(firstCount);
  return [grid, moreButton];
}
