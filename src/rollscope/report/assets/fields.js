// Observations, actions and infos, field by field.

// The mark of `inspector/pictures.py`.
const PICTURE = "$picture";
// More numbers or fields than this are shown only when asked for, so that scrubbing stays quick.
const FIRST_NUMBERS = 240;
const FIRST_FIELDS = 40;

/** Return a value with six significant digits, which is about what a float32 holds. */
function exactText(value) {
  if (typeof value === "number") return `${Number.isInteger(value) ? value : Number(value.toPrecision(6))}`;
  if (Array.isArray(value)) return `[${value.map(exactText).join(", ")}]`;
  if (value === null || typeof value !== "object") return `${value}`;
  return `{${Object.entries(value)
    .map(([key, item]) => `${key}: ${exactText(item)}`)
    .join(", ")}}`;
}

function isPicture(value) {
  return typeof value?.[PICTURE] === "string" && value[PICTURE].startsWith("data:image/png;");
}

/** Return the lengths of a nested list's axes, or null if it is no regular array of plain values. */
function shapeOf(value) {
  if (!Array.isArray(value)) return value === null || typeof value !== "object" ? [] : null;
  const shapes = value.map(shapeOf);
  const isRegular = shapes.every((shape) => shape !== null && `${shape}` === `${shapes[0]}`);
  return isRegular ? [value.length, ...(shapes[0] ?? [])] : null;
}

/** Return the `[name, value]` of each array, picture and plain value inside a nested one. */
function fieldsOf(value, name = "") {
  if (isPicture(value) || shapeOf(value) !== null) return [[name, value]];
  return Object.entries(value).flatMap(([key, item]) => fieldsOf(item, name ? `${name}.${key}` : key));
}

/** `limit` has `isLifted` and `lift()`, which the reader can call to see all of a large value. */
function fieldsView(value, limit) {
  const fields = fieldsOf(value);
  const shown = limit.isLifted ? fields : fields.slice(0, FIRST_FIELDS);
  const rows = shown.map(([name, field]) => el(".field", name && el(".field-name", name), fieldValue(field, limit)));
  return [rows, shown.length < fields.length && showAllButton(limit, `${formatInteger(fields.length)} fields`)];
}

function showAllButton(limit, what) {
  return el("button.link", { onclick: limit.lift }, `Show all ${what}`);
}

function fieldValue(value, limit) {
  if (isPicture(value)) return el("img.pixels", { src: value[PICTURE], alt: "", title: `${value.shape}` });
  if (!Array.isArray(value)) return numberCell(value, "");
  const shape = shapeOf(value);
  const all = value.flat(Infinity);
  const shown = limit.isLifted ? all : all.slice(0, FIRST_NUMBERS);
  const cells = shown.map((item, place) => numberCell(item, `[${indexAt(place, shape).join(", ")}] `));
  const grid = el(".numbers", cells);
  // Fractions get one width, so that they keep their places from step to step.
  const wholeWidth = () => Math.max(1, ...cells.map((cell) => cell.textContent.length));
  const width = shown.some((item) => typeof item === "number" && !Number.isInteger(item)) ? 11 : wholeWidth();
  grid.style.gridTemplateColumns = `repeat(auto-fill, min(${width}ch, 100%))`;
  if (shape.length > 1) {
    // Each line is one row of the array, with any further axes laid out within it.
    grid.classList.add("matrix");
    grid.style.gridTemplateColumns = `repeat(${Math.max(all.length / shape[0], 1)}, auto)`;
  }
  const more = shown.length < all.length && showAllButton(limit, `${formatInteger(all.length)} numbers`);
  return el(".field-value", el(".scroll", grid), more);
}

function numberCell(value, indexText) {
  return el(value === 0 ? "span.number.zero" : "span.number", { title: `${indexText}${value}` }, exactText(value));
}

/** Return the index along each axis of an array's entry, given its place among all of them. */
function indexAt(place, shape) {
  let rest = place;
  const index = shape.toReversed().map((length) => {
    const along = rest % length;
    rest = Math.floor(rest / length);
    return along;
  });
  return index.reverse();
}
