// Numbers and times as text, and small helpers for lists of numbers.

const NO_VALUE = "–";

function formatInteger(value) {
  return value.toLocaleString("en-US");
}

/** Return a count with its noun, as in "1 run" and "2 runs". */
function formatCount(count, noun) {
  const ending = count === 1 ? "" : "s";
  return `${formatInteger(count)} ${noun}${ending}`;
}

/**
 * Return a number with about four significant digits. If it is one of several that lie within `span` of each other,
 * it gets as many more as it takes to tell them apart.
 */
function formatNumber(value, span = 0) {
  if (value == null) return NO_VALUE;
  const size = Math.abs(value);
  const digitsForSpan = span > 0 && size > 0 ? Math.ceil(Math.log10(size / span)) + 2 : 0;
  const digits = clamp(digitsForSpan, 4, 12);
  if (size >= 1e12 || (size > 0 && size < 1e-3)) return value.toExponential(clamp(digitsForSpan, 3, 12) - 1);
  if (size >= 10 ** (digits - 1)) return value.toLocaleString("en-US", { maximumFractionDigits: 0 });
  return value.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

function formatSigned(value) {
  return (value > 0 ? "+" : "") + formatNumber(value);
}

function formatRange(low, high) {
  return `${formatNumber(low, high - low)} to ${formatNumber(high, high - low)}`;
}

function clamp(value, lowest, highest) {
  return Math.min(Math.max(value, lowest), highest);
}

/** Return the lowest and the highest of some numbers, among which there may be nulls. */
function extent(values) {
  let lowest = Infinity;
  let highest = -Infinity;
  for (const value of values) {
    if (value == null) continue;
    lowest = Math.min(lowest, value);
    highest = Math.max(highest, value);
  }
  return [lowest, highest];
}

function spanOf(values) {
  const [lowest, highest] = extent(values);
  return highest > lowest ? highest - lowest : 0;
}

function sumOf(values) {
  return values.reduce((sum, value) => sum + value, 0);
}

function meanOf(values) {
  return values.length ? sumOf(values) / values.length : null;
}

/** Return how many of some ascending numbers are at most `limit`. */
function countUpTo(ascending, limit) {
  let low = 0;
  let high = ascending.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ascending[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

function formatDuration(seconds) {
  if (seconds < 1) return `${seconds.toFixed(2)} s`;
  // Anything longer would round to "60.0 s".
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const wholeSeconds = Math.round(seconds);
  if (wholeSeconds < 3600) return `${Math.floor(wholeSeconds / 60)} min ${wholeSeconds % 60} s`;
  const wholeMinutes = Math.round(seconds / 60);
  return `${Math.floor(wholeMinutes / 60)} h ${wholeMinutes % 60} min`;
}

function formatDate(unixSeconds) {
  return new Date(unixSeconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}
