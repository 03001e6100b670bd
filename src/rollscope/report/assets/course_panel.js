// One course at one step: its frame, and what the chosen agent saw, did and got.

// Of more choices than this, only the likeliest and the one that was taken are shown.
const MAX_CHOICE_BARS = 12;
const MAX_ACTION_ENTRIES = 24;

class CoursePanel {
  /** `place` is 0 for the real course. The `inspector` is told what the reader picks. */
  constructor(place, inspector) {
    this.place = place;
    this.inspector = inspector;
    this.limit = { isLifted: false, lift: () => this.showEverything() };
    this.title = el("div");
    this.frame = el("img", { alt: "The env at this step", decoding: "sync" });
    this.frameBox = el(".frame", this.frame);
    this.agents = el(".row.agents");
    this.facts = el("div");
    this.fields = el(".course-fields");
    const body = el(".course-body", this.frameBox, el(".course-facts", this.agents, this.facts), this.fields);
    this.element = el(".card.course", this.title, body);
  }

  showEverything() {
    this.limit.isLifted = true;
    this.inspector.showStep();
  }

  /** Show a step, and a life in it. A course that has ended by then shows its end. */
  show(course, wantedStep, life) {
    const step = Math.min(wantedStep, course.length);
    const ending = step === course.length && course.ending && `, ${course.ending}`;
    redraw(
      this.title,
      el("h3", el(`span.swatch.course-${this.place}`), course.label, " ", el("span.soft", course.outcome(), ending)),
      course.notes.map((note) => el("p.soft", note)),
    );
    const frame = course.frameAt(step);
    if (frame && frame !== this.shownFrame) this.frame.src = this.shownFrame = frame;
    this.frameBox.hidden = !frame;
    this.agents.hidden = !course.is_multi_agent;
    redraw(
      this.agents,
      course.livesAt(step).map((other) => this.agentButton(course, other, step, other === life)),
    );
    if (life) {
      this.showLife(course, life, step);
    } else {
      redraw(this.facts, el("p.empty", "No agent is in the episode at this step."));
      redraw(this.fields);
    }
  }

  agentButton(course, life, step, isChosen) {
    const acts = course.actsAt(life, step);
    const properties = { ariaPressed: isChosen, title: acts ? "Acts at this step" : "Does not act at this step" };
    const { agent } = life;
    return el(
      `button.agent.${acts ? "" : "waits"}`,
      properties,
      { onclick: () => this.inspector.chooseAgent(agent) },
      agent,
    );
  }

  showLife(course, life, step) {
    const row = course.rowAt(life, step);
    const details = course.detailsOf(life, row);
    const hasActed = row < life.rewards.length;
    const figures = [
      figure("action", hasActed && details ? details.action : undefined),
      figure("reward", life.rewards[row]),
      figure("return so far", life.returns[Math.min(row, life.returns.length - 1)] ?? 0),
      figure("value", life.values[row] ?? undefined, formatNumber),
    ];
    redraw(
      this.facts,
      el(".figures", figures),
      el("p.soft", this.place === 0 && playerNote(course, life), rowNote(life, row, step)),
      details?.opinion && this.block("policy", policyTitle(course, life, details), opinionView(course, life, details)),
    );
    if (!details) return redraw(this.fields, this.missingDetails(course, step));
    redraw(
      this.fields,
      this.block("obs", hasActed ? "Observation" : "Last observation", fieldsView(details.obs, this.limit)),
      this.infoBlock("info", "Info after the action", details.info),
      this.infoBlock("shared_info", "Shared info after the action", details.shared_info),
    );
  }

  block(name, title, content) {
    return el(`.block.${name}`, el("h4", title), content);
  }

  infoBlock(name, title, info) {
    return info != null && fieldsOf(info).length > 0 && this.block(name, title, fieldsView(info, this.limit));
  }

  missingDetails(course, step) {
    if (course.hasDetailsAt(step)) return null;
    const range = `Frames and observations are held for steps ${formatInteger(course.first_step)} to ${formatInteger(course.last_step)}. `;
    if (!this.inspector.replay) return el("p.notice", range, "For others, write the page with --first-step.");
    return el(
      "p.notice",
      range,
      el("button.link", { onclick: () => this.inspector.loadFromHere() }, "Load them from this step on"),
    );
  }
}

function figure(name, value, toText = exactText) {
  const text = value === undefined ? NO_VALUE : toText(value);
  return el(`.figure.${name.split(" ")[0]}`, el(".soft", name), el("b", { title: JSON.stringify(value) ?? "" }, text));
}

function hasSeveralPolicies(course) {
  return course.lives.some((life) => life.policy !== course.lives[0].policy);
}

function playerNote(course, life) {
  return hasSeveralPolicies(course) && life.policy && `Played by ${life.policy}. `;
}

function rowNote(life, row, step) {
  if (row >= life.rewards.length) return life.ending && `It has ended: ${life.ending}.`;
  return life.steps[row] < step && `It is not its turn. This is from step ${formatInteger(life.steps[row])}.`;
}

function policyTitle(course, life, details) {
  const [first] = details.opinion;
  const what = first.q_values ? "Q-values" : first.probabilities ? "Probabilities" : "Likeliest action";
  return `${what}${hasSeveralPolicies(course) ? ` of ${life.judge}` : ""}, checkpoint ${course.checkpoint}`;
}

function opinionView(course, life, details) {
  const entries = entriesWithMasks(course, life, details);
  const views = entries.slice(0, MAX_ACTION_ENTRIES).map((entry, place) => {
    const opinion = details.opinion[place];
    const taken = details.flat_action?.[place];
    if (!entry.is_choice) return boxView(entry, opinion, taken);
    return [entries.length > 1 && el(".field-name", entry.name), choiceBars(entry, opinion, taken)];
  });
  const key = entries.some((entry) => !entry.is_choice) && el("p.soft", "Bar: one deviation. Dot: the action taken.");
  return [views, key, entries.length > views.length && el("p.soft", `and ${entries.length - views.length} more`)];
}

function choiceBars(entry, { probabilities, q_values }, taken) {
  const scores = probabilities ?? q_values;
  const isLegal = (place) => entry.legal?.[place] ?? true;
  const [lowest, highest] = probabilities ? [0, 1] : extent(scores.filter((_, place) => isLegal(place)));
  const best = [...scores.keys()].filter(isLegal).sort((first, second) => scores[second] - scores[first]);
  const isListed = (place) => best.slice(0, MAX_CHOICE_BARS).includes(place) || place + entry.low === taken;
  const places = [...scores.keys()].filter((place) => scores.length <= MAX_CHOICE_BARS || isListed(place));
  return places.map((place) => {
    // The lowest Q-value keeps a stub, since its bar starts at no true zero.
    const share = probabilities ? scores[place] : 0.1 + 0.9 * ((scores[place] - lowest) / (highest - lowest || 1));
    const text = probabilities ? `${(100 * scores[place]).toFixed(1)}%` : formatNumber(scores[place], highest - lowest);
    const isTaken = place + entry.low === taken;
    return el(
      `.choice.${isTaken ? "taken" : ""}`,
      { title: isTaken ? "The action that was taken" : "" },
      el("span", `${place + entry.low}`),
      el(".meter", isLegal(place) && el("div", { style: `width: ${100 * share}%` })),
      el("span.score", isLegal(place) ? text : "illegal"),
    );
  });
}

/** A line with the range of one deviation around the likeliest value, and a dot for the value that was taken. */
function boxView(entry, { likeliest, range: [from, to] }, taken = likeliest) {
  const lowest = entry.low ?? Math.min(from, taken) - (to - from);
  const highest = entry.high ?? Math.max(to, taken) + (to - from);
  const percent = (value) => (100 * (value - lowest)) / (highest - lowest || 1);
  return el(
    ".choice.box",
    { title: `Likeliest ${likeliest}, and within one deviation ${formatRange(from, to)}. The dot is what was taken.` },
    el("span", entry.name),
    el(
      ".meter",
      el("div", { style: `left: ${percent(from)}%; width: ${percent(to) - percent(from)}%` }),
      el(".taken-dot", { style: `left: ${percent(taken)}%` }),
    ),
    el("span.score", formatNumber(likeliest)),
  );
}
