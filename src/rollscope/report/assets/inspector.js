// The episode inspector: one timeline through an episode's real course, and through another beside it.

const DEFAULT_STEPS_PER_SECOND = 10;
const KEYS_HELP = "← → step, with Shift by 10 · Home, End · Space plays · [ ] value drops";

/** The offline page of one episode. */
function showEpisodePage() {
  const { run_name, episode, beside } = embeddedData();
  const inspector = new Inspector({ runName: run_name, episodeId: episode.id });
  document.body.append(inspector.element);
  inspector.setEpisode(episode);
  if (beside) inspector.setBeside(beside.course, { baseline: beside.baseline }, beside.baseline);
  inspector.element.focus({ preventScroll: true });
}

class Inspector {
  /** `replay(request, signal)` asks the server for a course. Without it, only what is given can be shown. */
  constructor({ runName, episodeId, replay = null, onClose = null }) {
    Object.assign(this, { runName, replay });
    this.episode = null;
    // The real course, and perhaps another.
    this.courses = [];
    // The request and the label of that other.
    this.beside = null;
    this.drops = [];
    this.step = 0;
    // The id of the agent that was picked. Without one, whoever acts is shown.
    this.agent = null;
    this.drawnLives = [];
    this.playTimer = null;
    this.loading = null;
    this.whatIf = null;
    this.buildElements(episodeId, onClose);
  }

  buildElements(episodeId, onClose) {
    this.about = el("p.soft");
    this.menus = el(".row");
    this.status = el("div", { role: "status" });
    this.timeline = new Timeline((step, life) => this.goTo(step, life?.agent));
    this.slider = el("input", { type: "range", min: 0, ariaLabel: "Step" });
    this.slider.oninput = () => this.goTo(this.slider.valueAsNumber);
    this.stepText = el("span.step-text");
    this.playButton = el("button.primary", { ariaLabel: "Play", onclick: () => this.togglePlaying() }, "▶");
    const stepButton = (text, label, by) =>
      el("button", { ariaLabel: label, onclick: () => this.goTo(this.step + by) }, text);
    const buttons = [stepButton("‹", "Previous step", -1), this.playButton, stepButton("›", "Next step", 1)];
    this.transport = el(".card.transport", this.timeline.element, el(".row", buttons, this.slider, this.stepText));
    this.whatIfBox = el("div");
    this.panels = [0, 1].map((place) => new CoursePanel(place, this));
    this.panelBox = el(".courses");
    this.help = el("p.soft.wide-only");
    this.body = el(".stack", { hidden: true }, this.transport, this.panelBox, this.whatIfBox, this.help);
    const closeButton = onClose && el("button.close", { ariaLabel: "Close", onclick: onClose }, "✕");
    const header = el(
      ".inspector-head",
      el(".grow", el("h2", `Episode ${episodeId}`), this.about),
      this.menus,
      closeButton,
    );
    this.element = el(
      ".inspector",
      { tabIndex: -1, onkeydown: (event) => this.takeKey(event) },
      header,
      this.status,
      this.body,
    );
  }

  // Getting courses.

  /** Return what the server answers to a request, or null if it failed or a later request took its place. */
  async load(request, doing) {
    this.loading?.abort();
    const loading = (this.loading = new AbortController());
    redraw(this.status, el("p.notice.busy", doing));
    try {
      const answer = await this.replay(request, loading.signal);
      redraw(this.status);
      return answer;
    } catch (error) {
      if (error.name !== "AbortError") redraw(this.status, el("pre.notice.error", error.message));
      return null;
    } finally {
      this.status.scrollIntoView({ block: "nearest" });
    }
  }

  async loadEpisode(checkpoint = this.episode?.checkpoint, first_step = this.courses[0]?.first_step ?? 0) {
    const beside = this.beside;
    const episode = await this.load({ checkpoint, first_step }, "Replaying the episode…");
    if (!episode) return this.showMenus();
    this.setEpisode(episode);
    if (beside) await this.loadBeside(beside.request, beside.label);
  }

  loadFromHere() {
    this.loadEpisode(this.episode.checkpoint, this.step);
  }

  async loadBeside(request, label) {
    if (request.what_if?.action?.some(Number.isNaN)) {
      redraw(this.status, el("pre.notice.error", "Each entry of the action must be a number."));
      return;
    }
    const doing = request.what_if ? "Playing the other way…" : `Playing ${label} on the same seed…`;
    const { checkpoint, fingerprint } = this.episode;
    const course = await this.load(
      { checkpoint, fingerprint, first_step: this.courses[0].first_step, ...request },
      doing,
    );
    if (course) this.setBeside(course, request, label);
    else this.showMenus();
  }

  setEpisode(episode) {
    this.episode = episode;
    const real = new Course({ ...episode.course, checkpoint: episode.checkpoint }, "As it went");
    real.notes = [...episode.notes, ...real.notes];
    this.courses = [real];
    this.beside = null;
    this.drops = real.valueDrops();
    const canBranch = this.replay && episode.source === "replay" && episode.checkpoint;
    this.whatIf = canBranch ? new WhatIfForm(episode, (request, label) => this.loadBeside(request, label)) : null;
    arrange(this.whatIfBox, this.whatIf?.element);
    const kind = episode.evaluation ? "evaluation" : "training";
    const facts = [this.runName, episode.iteration != null && `${kind}, iteration ${formatInteger(episode.iteration)}`];
    redraw(this.about, [...facts, episode.seed && `seed ${episode.seed}`].filter(Boolean).join(" · "));
    redraw(this.help, KEYS_HELP, real.is_multi_agent && " · ↑ ↓ agents");
    this.body.hidden = false;
    this.showCourses();
  }

  setBeside(data, request, label) {
    const [real] = this.courses;
    const about = { checkpoint: request.checkpoint ?? this.episode.checkpoint, branch_step: request.what_if?.step };
    const title = data.has_branched === false ? "The same action, then the recorded ones" : label;
    const course = new Course({ ...data, ...about }, title, request.what_if ? real : null);
    if (request.what_if) redraw(this.status, el("p.notice.verdict", whatIfVerdict(real, course, request.what_if.life)));
    this.courses = [real, course];
    this.beside = { request, label };
    this.showCourses();
  }

  chooseBeside(choice) {
    if (choice.startsWith("baseline ")) {
      const baseline = choice.slice("baseline ".length);
      this.loadBeside({ baseline }, baseline);
    } else if (choice === "nothing") {
      this.loading?.abort();
      redraw(this.status);
      this.courses = this.courses.slice(0, 1);
      this.beside = null;
      this.showCourses();
    }
  }

  // Showing them.

  showMenus() {
    if (!this.replay || !this.episode?.checkpoint) return;
    const { checkpoints, checkpoint, baselines, source } = this.episode;
    const checkpointOptions = checkpoints.map(({ name }) => [name, name]);
    const checkpointMenu = select("Checkpoint", checkpointOptions, (name) => this.loadEpisode(name), checkpoint);
    const besideOptions = [["nothing", "nothing"], ...baselines.map((name) => [`baseline ${name}`, name])];
    if (this.beside?.request.what_if) besideOptions.push(["what if", "what if"]);
    const chosen = this.beside?.request.what_if ? "what if" : `baseline ${this.beside?.request.baseline}`;
    const besideMenu = select("Beside it", besideOptions, (choice) => this.chooseBeside(choice), chosen);
    const hadFocus = this.menus.contains(document.activeElement);
    this.menus.replaceChildren(el("label", "Checkpoint ", checkpointMenu));
    if (source === "replay") this.menus.append(el("label", "Beside it ", besideMenu));
    if (hadFocus) this.element.focus({ preventScroll: true });
  }

  showCourses() {
    this.showMenus();
    this.slider.max = this.lastStep();
    this.panelBox.classList.toggle("two", this.courses.length > 1);
    arrange(
      this.panelBox,
      this.courses.map((_, place) => this.panels[place].element),
    );
    this.drawnLives = [];
    this.goTo(this.step);
  }

  lastStep() {
    return Math.max(...this.courses.map((course) => course.length));
  }

  /** Return the life to show of a course: that of the chosen agent while it is there, and otherwise one that acts. */
  lifeIn(course) {
    const step = Math.min(this.step, course.length);
    const lives = course.livesAt(step);
    const chosen = lives.findLast((life) => life.agent === this.agent);
    return chosen ?? lives.find((life) => course.actsAt(life, step)) ?? lives[0];
  }

  showStep() {
    const lives = this.courses.map((course) => this.lifeIn(course));
    if (lives.length !== this.drawnLives.length || lives.some((life, place) => life !== this.drawnLives[place])) {
      this.timeline.draw(this.courses, lives, this.drops);
      this.drawnLives = lives;
    }
    this.timeline.moveCursor(this.step);
    this.slider.value = this.step;
    redraw(this.stepText, `step ${formatInteger(this.step)} of ${formatInteger(this.lastStep())}`);
    this.courses.forEach((course, place) => this.panels[place].show(course, this.step, lives[place]));
    this.whatIf?.show(this.courses[0], lives[0], this.step);
    // What had the focus may have been drawn anew, and the keys must go on working.
    if (document.activeElement === document.body) this.element.focus({ preventScroll: true });
  }

  // Moving.

  goTo(step, agent = this.agent) {
    this.step = clamp(step, 0, this.lastStep());
    this.agent = agent;
    this.showStep();
  }

  /** Pick an agent, or let go of it if it was picked. */
  chooseAgent(agent) {
    this.goTo(this.step, agent === this.agent ? null : agent);
  }

  goToNextAgent(by) {
    const [real] = this.courses;
    const lives = real.livesAt(Math.min(this.step, real.length));
    this.goTo(this.step, lives.at((lives.indexOf(this.lifeIn(real)) + by) % lives.length)?.agent);
  }

  goToDrop(drop) {
    if (drop) this.goTo(drop.step, drop.life.agent);
  }

  togglePlaying() {
    if (this.playTimer !== null) return this.pause();
    if (this.step === this.lastStep()) this.goTo(0);
    const playOneStep = () => (this.step < this.lastStep() ? this.goTo(this.step + 1) : this.pause());
    this.playTimer = setInterval(playOneStep, 1000 / (this.courses[0].fps ?? DEFAULT_STEPS_PER_SECOND));
    Object.assign(this.playButton, { textContent: "❚❚", ariaLabel: "Pause" });
  }

  pause() {
    clearInterval(this.playTimer);
    this.playTimer = null;
    Object.assign(this.playButton, { textContent: "▶", ariaLabel: "Play" });
  }

  stop() {
    this.pause();
    this.loading?.abort();
  }

  takeKey(event) {
    const isTyping = event.target.matches("select, input:not([type=range])");
    const pressesButton = event.key === " " && event.target.matches("button");
    if (!this.episode || isTyping || pressesButton || event.ctrlKey || event.altKey || event.metaKey) return;
    const stride = event.shiftKey ? 10 : 1;
    const agentKeys = { ArrowUp: () => this.goToNextAgent(-1), ArrowDown: () => this.goToNextAgent(1) };
    const actions = {
      ArrowLeft: () => this.goTo(this.step - stride),
      ArrowRight: () => this.goTo(this.step + stride),
      Home: () => this.goTo(0),
      End: () => this.goTo(this.lastStep()),
      " ": () => this.togglePlaying(),
      "[": () => this.goToDrop(this.drops.findLast((drop) => drop.step < this.step)),
      "]": () => this.goToDrop(this.drops.find((drop) => drop.step > this.step)),
      ...(this.courses[0].is_multi_agent ? agentKeys : {}),
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
