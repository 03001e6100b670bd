// Keeps the page up to date with `rollscope watch`, and gives it the inspector.

const ASK_EVERY_MS = 500;
const ASK_AGAIN_AFTER_FAILURE_MS = 2000;
const SERVER_IS_GONE = "Not live: the server has ended. Start rollscope watch again, and open its new URL.";

let dataVersion = "";

function followServer() {
  inspect = openInspector;
  askForNews();
}

async function askForNews() {
  let delay = ASK_EVERY_MS;
  try {
    // A page that nobody sees costs the machine nothing.
    if (!document.hidden || DATA === null) takeNews(await fetchNews());
    showConnection("");
    if (RUNS.some((run) => run.share_read < 1)) delay = 0;
  } catch (error) {
    if (!(error instanceof ServerError)) throw error;
    showConnection(error.message);
    delay = ASK_AGAIN_AFTER_FAILURE_MS;
  } finally {
    setTimeout(askForNews, delay);
  }
}

function fetchNews() {
  const run = new URLSearchParams(location.search).get("run") ?? "";
  return askServer(`data?${new URLSearchParams({ run, since: dataVersion })}`);
}

function takeNews({ version, data, patches }) {
  dataVersion = version;
  if (data || patches.length > 0) showData(data ?? patches.reduce(patched, DATA));
}

/** Return a value after a patch of `watch/patches.py`. What has not changed is shared with the old value. */
function patched(old, [kind, ...parts]) {
  if (kind === "value") return parts[0];
  if (kind === "rows") return old.slice(0, parts[0]).concat(parts[1]);
  const fresh = kind === "list" ? old.slice(0, parts[0]) : { ...old };
  for (const [key, patch] of Object.entries(parts.at(-1))) fresh[key] = patched(old[key], patch);
  return fresh;
}

function showConnection(problem) {
  redraw(document.getElementById("connection"), problem ? el("span.bad", problem) : el("span.live", "live"));
}

class ServerError extends Error {}

/** Return the server's JSON, or throw a ServerError that says what went wrong. */
async function askServer(path, options) {
  let response;
  let text;
  try {
    response = await fetch(path, options);
    text = await response.text();
  } catch (error) {
    throw error.name === "AbortError" ? error : new ServerError(SERVER_IS_GONE);
  }
  if (!response.ok) throw new ServerError(text);
  const answer = JSON.parse(text);
  if (answer.error) throw new ServerError(answer.error);
  return answer;
}

function openInspector(run, episodeId) {
  const replay = (request, signal) => {
    const body = JSON.stringify({ run: run.id, episode: episodeId, ...request });
    return askServer("replay", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
  };
  const dialog = el("dialog.inspector-dialog", { ariaLabel: `Episode ${episodeId}` });
  const inspector = new Inspector({ runName: run.name, episodeId, replay, onClose: () => dialog.close() });
  dialog.onclose = () => {
    inspector.stop();
    dialog.remove();
  };
  dialog.append(inspector.element);
  document.body.append(dialog);
  dialog.showModal();
  inspector.element.focus();
  inspector.loadEpisode();
}
