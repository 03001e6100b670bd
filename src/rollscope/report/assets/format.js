// Numbers and times as text.

const NO_VALUE = "–";

function formatInteger(value) {
  return value.toLocaleString("en-US");
}

/** Return a count with its noun, as in "1 run" and "2 runs". */
function formatCount(count, noun) {
  const ending = count === 1 ? "" : "s";
  return `${formatInteger(count)} ${noun}${ending}`;
}

/** Return a number with about four significant digits. */
function formatNumber(value) {
  if (value == null) return NO_VALUE;
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  if (size >= 1000) return value.toLocaleString("en-US", { maximumFractionDigits: 0 });
  return value.toLocaleString("en-US", { maximumSignificantDigits: 4 });
}

function formatRange(low, high) {
  return `${formatNumber(low)} to ${formatNumber(high)}`;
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
