// Draws what view.py describes, and asks it again whenever the user sets something.
// Users' labels only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
const SHAPES = new Set(["svg", "path", "polygon", "polyline", "rect", "text"]);
// Smaller than this, a graph is scrolled and not shrunk. Narrower than that, it starts as a list.
const SMALLEST_ZOOM = 0.8, PHONE = 600, PATIENCE_MS = 15000;

function make(tag, attributes = {}, ...children) {
  const element = SHAPES.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

const button = (words, onclick, more = {}) => make("button", { type: "button", onclick, ...more }, words);
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function menu(words, choices, onchange) {
  const select = make("select", { "aria-label": words, onchange: () => onchange(select.value) });
  for (const [value, label] of choices) select.append(make("option", { value }, label));
  return { select, label: make("label", {}, words, select) };
}

// A bar with its interval, and a tick where it stood before.
function gauge() {
  const element = make("span", { class: "bbn-gauge" },
    ...["fill", "interval", "before"].map((part) => make("span", { class: `bbn-${part}` })));
  element.show = (bar) => {
    ["mean", "low", "high", "before"].forEach((name, i) =>
      element.style.setProperty(`--${name}`, `${100 * (bar?.places[i] ?? 0)}%`));
    element.classList.toggle("bbn-changed", Boolean(bar?.change));
  };
  return element;
}

function statesBody(node, { toggle, read }) {
  const rows = node.states.map((label, state) => {
    const [bar, change, value] = [gauge(), make("small"), make("span", { class: "bbn-value" })];
    const row = button(bar, () => toggle(node.id, state), {
      class: "bbn-state", tabindex: state ? -1 : 0,
      onfocus: () => rows.forEach((other) => (other.row.tabIndex = other.row === row ? 0 : -1)),
    });
    row.append(make("span", { class: "bbn-label" }, label), change, value);
    read(row);
    return { row, bar, change, value, label };
  });
  const onkeydown = (event) => {
    const at = rows.findIndex(({ row }) => row === event.target);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: -1 }[event.key];
    if (to !== undefined) rows.at(to % rows.length).row.focus();
    else if (event.key === "Delete" || event.key === "Backspace") toggle(node.id, null);
    else return;
    event.preventDefault();
  };
  const show = (card, setting) => rows.forEach(({ row, bar, change, value, label }, state) => {
    const own = card?.bars[state];
    bar.show(own);
    value.textContent = own?.text ?? "";
    change.textContent = own?.change ?? "";
    row.title = row.ariaLabel = own?.words ?? `${node.name} = ${label}. ${card?.refusal ?? ""}`;
    row.ariaPressed = setting?.value === state;
  });
  return { element: make("div", { class: "bbn-states", onkeydown }, ...rows.map(({ row }) => row)), show };
}

function numberBody(node, { set, read }) {
  const [now, before, bar] = [make("polygon"), make("polyline"), gauge()];
  const [low, mean, change, high] = ["small", "span", "small", "small"].map((tag) => make(tag));
  let typed = "";
  const input = make("input", {
    type: "text", placeholder: "value, or low..high", autocomplete: "off", "aria-label": `Value of ${node.name}`,
    onchange: () => set(node.id, input.value.trim() || null),
    onkeydown: (event) => {
      if (event.key === "Escape") input.value = typed;
      // The same value may be wanted in the other mode.
      if (event.key === "Enter") set(node.id, input.value.trim() || null);
    },
  });
  const element = make("div", { class: "bbn-number" },
    make("div", { class: "bbn-density" },
      make("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, now, before), bar),
    make("div", { class: "bbn-axis" }, low, make("span", { class: "bbn-mean" }, mean, change), high), input);
  read(element);
  const points = (outline = []) => outline.map(([x, y]) => `${x},${1 - 0.97 * y}`).join(" ");
  const show = (card, setting) => {
    const own = card?.outline && card.bars[0], value = setting?.value ?? "";
    now.setAttribute("points", points(card?.outline));
    before.setAttribute("points", points(card?.before));
    bar.show(own);
    [low.textContent, high.textContent] = card?.ends ?? ["", ""];
    mean.textContent = own ? `mean ${own.text}` : card?.bars[0]?.text ?? "";
    change.textContent = own?.change ?? "";
    element.classList.toggle("bbn-known", !card?.outline);
    element.title = input.ariaDescription = own?.words ?? card?.refusal ?? "";
    // An answer must not wipe out what is being typed.
    if (value !== typed || document.activeElement !== input) input.value = typed = value;
  };
  return { element, show };
}

function nodeCard(node, actions) {
  const body = (node.states.length ? statesBody : numberBody)(node, actions);
  const element = make("div", { class: "bbn-node", role: "group", "aria-label": node.name },
    make("div", { class: "bbn-name", title: node.name }, node.name),
    make("div", { class: "bbn-parents" }, node.parents.length ? `depends on ${node.parents.join(", ")}` : ""),
    body.element);
  element.classList.toggle("bbn-latent", node.latent);
  element.classList.toggle("bbn-given", node.given);
  node.box?.forEach((length, i) => element.style.setProperty(`--${"xywh"[i]}`, `${length}px`));
  const show = (shown) => {
    const setting = shown.state.settings[node.id];
    element.dataset.how = setting?.how ?? "";
    body.show(shown.cards[node.id], setting);
  };
  return { node, element, show };
}

function arcsAndPlates(scene) {
  const plates = scene.plates.map(({ corners: [[x, y], [right, bottom]] }) => make("svg", {},
    make("rect", { x, y, width: right - x, height: bottom - y, rx: 8 }),
    make("text", { x: right - 8, y: bottom - 7 })));
  const arcs = scene.arcs.map(({ curve: [first, ...rest], head, width, lag }) =>
    make("svg", { class: lag ? "bbn-arc bbn-lag" : "bbn-arc" },
      make("path", { d: `M${first}C${rest.join(" ")}`, "stroke-width": (4 / 3) * width }),
      make("polygon", { points: head.join(" ") })));
  const show = ({ state, plates: labels }) => {
    scene.plates.forEach(({ label }, i) => (plates[i].lastChild.textContent = labels[label]));
    scene.arcs.forEach(({ child }, i) => arcs[i].classList.toggle("bbn-cut", state.settings[child]?.how === "do"));
  };
  const [width, height] = scene.extent;
  return { element: make("svg", { class: "bbn-arcs", width, height, "aria-hidden": true }, ...plates, ...arcs), show };
}

// Keeps the states that were answered, and lets only the latest wish wait for Python.
function conversation(first, ask, { show, say, busy }) {
  const history = [first.state];
  const nothing = { settings: {}, groups: first.state.groups.map(() => null) };
  let wish = null, asked = null, against = "before";

  async function send() {
    busy(true);
    while (wish) {
      [asked, wish] = [wish, null];
      const earlier = asked.back ? history.slice(0, -1) : [...history];
      if (!same(earlier.at(-1), asked.state)) earlier.push(asked.state);
      const before = { before: earlier.at(-2), start: nothing }[against];
      const reply = await ask({ state: asked.state, before }).catch(() => ({
        error: "Python does not answer. Is bayesbn explore still running?",
      }));
      say(reply.error ?? "");
      if (!reply.error) history.splice(0, Infinity, ...earlier);
      show(reply.error ? null : reply, history.length > 1);
    }
    asked = null;
    busy(false);
  }
  const latest = () => (wish ?? asked)?.state ?? history.at(-1);
  const go = (state, back = false) => {
    wish = { state, back };
    if (!asked) send();
  };
  return {
    latest,
    change(edit) {
      const state = structuredClone(latest());
      edit(state);
      if (!same(state, latest())) go(state);
    },
    clear: () => go(nothing),
    undo: () => !asked && history.length > 1 && go(history.at(-2), true),
    compare(choice) {
      against = choice;
      go(latest());
    },
  };
}

function legend(scene, shown) {
  const sentences = ["Click a state or type a value to set it, and again to clear it.",
    "Tab moves between nodes, the arrow keys between states, and Enter sets one."];
  if (scene.draws > 1) sentences.push(`The line under a bar is its ${scene.percent}% interval, from ${scene.draws} draws.`);
  sentences.push("A tick or an outline marks the answer that is compared with.");
  if (scene.nodes.some((node) => node.given)) sentences.push("Grey nodes are given: they have no model, and take the fitted rows' values.");
  if (scene.weighted) sentences.push("Stronger arcs are wider.");
  if (shown.simulated) sentences.push("Some of these numbers are simulated, so their last digit may differ from query's.");
  return sentences.join(" ");
}

export function mount(parent, scene, shown, ask) {
  let how = "seen", canUndo = false;
  const [alert, readout] = [make("p", { role: "alert" }), make("span", { class: "bbn-readout" })];
  const [status, chips] = [make("span", { role: "status" }), make("span", { class: "bbn-chips" })];
  const [cautions, help, code] = [make("div", { class: "bbn-cautions" }), make("p"), make("code")];
  const talk = conversation(shown, ask, {
    show(reply, undoable) {
      [shown, canUndo] = [reply ?? shown, undoable];
      draw();
    },
    say: (words) => (alert.textContent = words),
    busy(waiting) {
      root.ariaBusy = waiting;
      status.textContent = waiting ? "Updating…" : "";
    },
  });

  const set = (id, value, mode = how) => talk.change(({ settings }) => {
    if (value === null) delete settings[id];
    else settings[id] = { how: mode, value };
  });
  const toggle = (id, value) => set(id, same(talk.latest().settings[id], { how, value }) ? null : value);
  let pointedAt = null;
  const read = (element) => ["pointerenter", "focusin"].forEach((event) =>
    element.addEventListener(event, () => (readout.textContent = (pointedAt = element).title)));
  const cards = scene.nodes.map((node) => nodeCard(node, { set, toggle, read }));
  const lines = arcsAndPlates(scene);

  const modes = [["seen", "Observe"], ["do", "Do"]].map(([mode, words]) => button(words, () => {
    how = mode;
    modes.forEach((own) => (own.ariaPressed = own.dataset.how === mode));
  }, { "data-how": mode, "aria-pressed": mode === how }));
  // Whether a level lies within those that are chosen of the columns around it.
  const isWithin = (chosen, i, level) => scene.groups[i].outer.every(([outer, levels]) =>
    chosen[outer] === null || (levels[level] ?? -1) < 0 || levels[level] === chosen[outer]);
  const groups = scene.groups.map(({ column, labels }, i) =>
    menu(column, [["", "all, mixed"], ["new", "a new one"], ...labels.entries()], (value) =>
      talk.change((state) => {
        state.groups[i] = value === "" ? null : value === "new" ? value : Number(value);
        state.groups = state.groups.map((level, k) => (isWithin(state.groups, k, level) ? level : null));
      })));
  const undo = button("Undo", talk.undo);
  const against = menu("Compare with",
    [["before", "the answer before"], ["start", "no evidence"], ["", "nothing"]], talk.compare);
  const layout = menu("Show", [["fit", "graph"], ["whole", "whole graph"], ["full", "full size"], ["list", "list"]], () => {
    chosen = true;
    arrange();
  });

  const placed = (inGraph) => cards.filter(({ node }) => Boolean(node.box) === inGraph).map((own) => own.element);
  const graph = make("div", { class: "bbn-graph" }, lines.element, ...placed(true));
  scene.extent.forEach((length, i) => graph.style.setProperty(`--${"wh"[i]}`, `${length}px`));
  const stage = make("div", { class: "bbn-stage" }, make("div", { class: "bbn-earlier" }, ...placed(false)),
    graph, make("div", { class: "bbn-notes" }, help, code));
  // Jupyter would take keys as its own shortcuts, and typeset what stands between dollar signs.
  const root = make("div", {
    class: "bbn tex2jax_ignore mathjax_ignore", "aria-busy": false, "data-lm-suppress-shortcuts": true,
    onkeydown: (event) => event.stopPropagation(),
  },
  make("div", { class: "bbn-tools" },
    make("span", { class: "bbn-modes", role: "group", "aria-label": "What a click means" }, ...modes),
    undo, button("Clear", talk.clear), ...groups.map(({ label }) => label), against.label, layout.label),
  make("div", { class: "bbn-set" }, chips, status), stage, cautions,
  make("div", { class: "bbn-foot" }, alert, readout));

  function chip({ node }) {
    const { how: mode, value } = shown.state.settings[node.id], other = mode === "do" ? "seen" : "do";
    const said = Array.isArray(value) ? value.join(" : ") : node.states[value] ?? value;
    const words = `${node.name} ${/^[<>≤≥]/.test(said) && !node.states.length ? "" : "= "}${said}`;
    return make("span", { class: "bbn-chip", "data-how": mode },
      button(mode === "do" ? "do" : "observed", () => set(node.id, value, other), {
        "data-key": node.id, title: `Switch to ${other === "do" ? "do" : "observing"}`,
        "aria-label": `Switch ${node.name} to ${other === "do" ? "do" : "observing"}`,
      }),
      words, button("×", () => set(node.id, null), { "aria-label": `Clear ${node.name}` }));
  }

  function draw() {
    for (const part of [lines, ...cards]) part.show(shown);
    groups.forEach(({ select }, i) => {
      for (const own of select.options) own.hidden = own.disabled = !isWithin(shown.state.groups, i, own.value);
      select.value = shown.state.groups[i] ?? "";
    });
    const focused = chips.contains(document.activeElement) && document.activeElement;
    chips.replaceChildren(...cards.filter(({ node }) => node.id in shown.state.settings).map(chip));
    if (focused) (chips.querySelector(`[data-key="${focused.dataset.key}"]`) ?? undo).focus();
    cautions.replaceChildren(...shown.cautions.map((words) => make("p", {}, words)));
    [help.textContent, code.textContent] = [legend(scene, shown), shown.code];
    readout.textContent = pointedAt?.title ?? "";
    undo.ariaDisabled = !canUndo;
  }

  let chosen = false;
  function arrange() {
    const room = stage.clientWidth - 28;
    if (!chosen && room > 0) layout.select.value = room < Math.min(PHONE, SMALLEST_ZOOM * scene.extent[0]) ? "list" : "fit";
    root.dataset.layout = layout.select.value;
    // In a notebook the stage grows with the graph, up to the height in explorer.css.
    const tall = (parseFloat(getComputedStyle(root).maxHeight) || root.clientHeight) - root.clientHeight + stage.clientHeight;
    const whole = Math.min(1, room / scene.extent[0], (tall - 28) / scene.extent[1]);
    graph.style.zoom = { fit: Math.max(SMALLEST_ZOOM, whole), whole }[layout.select.value] ?? 1;
  }
  parent.append(root);
  draw();
  arrange();
  const observer = new ResizeObserver(() => requestAnimationFrame(arrange));
  observer.observe(root);
  return { say: (words) => (alert.textContent = words), close: () => observer.disconnect() };
}

export default {
  render({ model, el }) {
    const waiting = new Map();
    const hear = ({ id, reply }) => waiting.get(id)?.(reply);
    model.on("msg:custom", hear);
    const view = mount(el, model.get("scene"), model.get("shown"), (request) => new Promise((resolve) => {
      const id = Math.random();
      const timer = setTimeout(() => view.say(
        "Python has not answered yet. The kernel may be busy with a cell; if it was restarted, run this cell again.",
      ), PATIENCE_MS);
      waiting.set(id, (reply) => {
        clearTimeout(timer);
        waiting.delete(id);
        resolve(reply);
      });
      model.send({ id, ...request });
    }));
    return () => {
      model.off("msg:custom", hear);
      view.close();
    };
  },
};
