// The form that asks what would have happened after another action, or with another player.

// An action with more numbers than this is typed as a list.
const MAX_ACTION_INPUTS = 8;
const MAX_MENU_CHOICES = 200;

class WhatIfForm {
  /** `episode` is what `Inspection.real_course` returns. `onAsk(request, label)` gets each question. */
  constructor(episode, onAsk) {
    this.episode = episode;
    this.onAsk = onAsk;
    this.title = el("h3");
    this.editor = el("span.row");
    this.readAction = () => [];
    this.playerMenu = select(
      "Who plays on",
      playerOptions(episode),
      () => this.showPlayer(),
      `checkpoint ${episode.checkpoint}`,
    );
    this.wholePolicy = checkbox("for all agents that learn", true, () => {});
    this.actionButton = el("button.primary", { onclick: () => this.ask(this.readAction()) }, "Take this action");
    this.handOverButton = el("button", { onclick: () => this.ask(null) }, "Only hand over");
    this.controls = el(
      ".row",
      this.editor,
      el("label", "then play on with ", this.playerMenu),
      this.wholePolicy,
      this.actionButton,
      this.handOverButton,
    );
    this.element = el(".card.what-if", this.title, this.controls);
  }

  /** Offer the action of a life at a step of the real course. */
  show(course, life, step) {
    const details = life && course.actsAt(life, step) && course.detailsOf(life, course.rowAt(life, step));
    if (this.life === life && this.step === step && this.course === course) return;
    Object.assign(this, { course, life, step });
    // The controls keep their room, so that the page does not jump while it plays.
    this.controls.style.visibility = details ? "" : "hidden";
    if (!details) {
      redraw(this.title, "What if ", el("span.soft", "Go to a step at which the chosen agent acts."));
      return;
    }
    const who = course.is_multi_agent ? life.agent : "the agent";
    redraw(this.title, `What if ${who} did otherwise at step ${formatInteger(step)}?`);
    this.showEditor(entriesWithMasks(course, life, details), details.flat_action);
    this.showPlayer();
  }

  showEditor(entries, taken) {
    if (entries.length > MAX_ACTION_INPUTS) {
      const input = el("input.long", { type: "text", ariaLabel: "action", value: taken.join(", ") });
      this.readAction = () =>
        input.value
          .split(/[\s,;]+/)
          .filter(Boolean)
          .map(Number);
      this.editor.replaceChildren(el("label", "action ", input));
      return;
    }
    const inputs = entries.map((entry, place) => entryInput(entry, taken[place]));
    this.readAction = () => inputs.map((input) => (input.value === "" ? NaN : Number(input.value)));
    this.editor.replaceChildren(...inputs.map((input, place) => el("label", `${entries[place].name} `, input)));
  }

  showPlayer() {
    const [kind] = this.player();
    this.wholePolicy.hidden = kind !== "baseline" || !this.course.is_multi_agent;
    this.handOverButton.disabled = kind === "recording";
  }

  /** Return the kind of the chosen player, and its name. */
  player() {
    const [kind, ...name] = this.playerMenu.value.split(" ");
    return [kind, name.join(" ")];
  }

  ask(action) {
    const [kind, name] = this.player();
    const what_if = { step: this.step, life: this.life.number, action, player: kind };
    if (kind === "baseline")
      Object.assign(what_if, { baseline: name, whole_policy: this.wholePolicy.firstChild.checked });
    const player = this.playerMenu.selectedOptions[0].text;
    const change = action
      ? `Action ${exactText(action.length > 1 ? action : action[0])} at step ${this.step}, then ${player}`
      : `From step ${this.step}, ${player}`;
    this.onAsk({ what_if, checkpoint: kind === "checkpoint" ? name : this.episode.checkpoint }, change);
  }
}

function playerOptions({ checkpoints, baselines }) {
  return [
    ...checkpoints.map(({ name }) => [`checkpoint ${name}`, `checkpoint ${name}`]),
    ...baselines.map((name) => [`baseline ${name}`, name]),
    ["recording", "the recorded actions"],
  ];
}

function entryInput({ name, low, high, is_choice, count, legal }, taken) {
  if (!is_choice || count > MAX_MENU_CHOICES) {
    const bounds = { min: low ?? "", max: high ?? "", step: is_choice ? 1 : "any" };
    return el("input", { type: "number", ariaLabel: name, value: taken, ...bounds });
  }
  const options = Array.from({ length: count }, (_, place) => {
    const value = low + place;
    return el(
      "option",
      { value, disabled: legal?.[place] === false },
      value === taken ? `${value} (taken)` : `${value}`,
    );
  });
  const menu = el("select", { ariaLabel: name }, options);
  menu.value = taken;
  return menu;
}

/** Return what came of a "what if", in words. `lifeNumber` is that of the life whose play was changed. */
function whatIfVerdict(real, changed, lifeNumber) {
  if (!sawTheSame(real, changed)) {
    return "The env did not repeat the steps before the change, so this ending cannot be compared with the real one.";
  }
  const { agent } = real.lives.find((life) => life.number === lifeNumber);
  if (!changed.has_branched) return sameActionVerdict(changed.with_real_action, agent);
  const sentences = [
    `The episode lasts ${formatCount(changed.length, "step")}, against ${formatInteger(real.length)}.`,
  ];
  if (agent in real.agent_returns) {
    sentences.push(changeOf(`The return of ${agent}`, (course) => course.agent_returns[agent] ?? 0, real, changed));
  }
  if (!(real.sumsToZero() && changed.sumsToZero())) {
    const what = real.is_multi_agent ? "The return of all agents" : "The return";
    sentences.push(changeOf(what, (course) => course.return, real, changed));
  }
  return sentences.join(" ");
}

/** `handedOver` holds the returns that the chosen player gets after that action, unless the recording was chosen. */
function sameActionVerdict(handedOver, agent) {
  const same = "That is the action that was taken, so the recording played on, and the episode ends as it did.";
  if (!handedOver) return same;
  const [what, score] =
    agent in handedOver.agent_returns
      ? [`the return of ${agent}`, handedOver.agent_returns[agent]]
      : ["the return", handedOver.return];
  return `${same} With the chosen player after that action, ${what} is ${formatNumber(score)}.`;
}

/** Word how a score has changed, and how much of that is due to the action and not to the player who played on. */
function changeOf(what, scoreOf, real, changed) {
  const [before, after] = [scoreOf(real), scoreOf(changed)];
  const span = Math.abs(after - before);
  const change = `${what} is ${formatNumber(after, span)}, against ${formatNumber(before, span)}.`;
  if (!changed.with_real_action) return change;
  const control = scoreOf(changed.with_real_action);
  const ownShare = after === control ? "no difference" : `a difference of ${formatSigned(after - control)}`;
  return `${change} The same player gets ${formatNumber(control, span)} after the real action, so the action alone makes ${ownShare}.`;
}

/** Say whether the agents observed the same in both courses at the step of the change. */
function sawTheSame(real, changed) {
  const step = changed.branch_step;
  if (!real.hasDetailsAt(step) || changed.first_step !== step) return true;
  const observations = (course) =>
    course
      .livesAt(step)
      .filter((life) => course.actsAt(life, step))
      .map((life) => life.details[course.rowAt(life, step)]?.obs);
  return JSON.stringify(observations(real)) === JSON.stringify(observations(changed));
}
