// The front end of Dataset.explore. Data only ever becomes text nodes and attribute values.

const PAGE_SIZES = [5, 10, 25, 50, 100];
const MOST_LISTED = 1000;

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value) node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const count = (number) => number.toLocaleString("en-US");

function change(model, name, value) {
  model.set(name, value);
  model.save_changes();
}

function pager(model) {
  const total = model.get("_about").rows;
  const size = () => model.get("page_size");
  const start = () => model.get("start");
  const go = (row) => change(model, "start", Math.max(0, Math.min(row, total - 1)));
  const button = (text, name, row) =>
    element("button", { title: name, "aria-label": name, onclick: () => go(row()) }, text);
  const back = [
    button("«", "First page", () => 0),
    button("‹", "Previous page", () => start() - size()),
  ];
  const forward = [
    button("›", "Next page", () => start() + size()),
    button("»", "Last page", () => total - size()),
  ];
  const jump = element("input", {
    class: "akz-jump",
    inputmode: "numeric",
    "aria-label": "Go to row",
    title: "Go to row. A negative one counts from the end.",
    style: `width: ${count(total).length + 3}ch`,
    onclick: () => jump.select(),
    onchange: goToTyped,
    // JupyterLab cancels what Enter does by default, which includes the change event.
    onkeydown: (event) => event.key === "Enter" && goToTyped(),
  });
  const range = element("span", { class: "akz-range" });
  const sizes = element("select", {
    "aria-label": "Rows per page",
    onchange: () => change(model, "page_size", Number(sizes.value)),
  });

  function goToTyped() {
    const typed = jump.value.replace(/[,_\s]/g, "");
    const row = Number(typed);
    if (typed && Number.isInteger(row)) go(row < 0 ? total + row : row);
    update();
    if (document.activeElement === jump) jump.select();
  }

  function update() {
    const stop = Math.min(start() + size(), total);
    jump.value = count(start());
    range.textContent = total ? `to ${count(stop - 1)} of ${count(total)}` : "of 0";
    for (const one of back) one.disabled = start() === 0;
    for (const one of forward) one.disabled = stop === total;
    const offered = [...new Set([...PAGE_SIZES, size()])].sort((a, b) => a - b);
    sizes.replaceChildren(...offered.map((n) => new Option(`${n} rows`, n, false, n === size())));
  }

  return { nodes: [...back, jump, range, ...forward, sizes], update };
}

function picker(model) {
  const fields = model.get("_about").fields.map((field, place) => ({ ...field, place }));
  const picked = () => model.get("_picked");
  const pick = (places) => change(model, "_picked", places);
  const list = element("div", { class: "akz-choices" });
  const search = element("input", {
    type: "search",
    placeholder: "Search names and descriptions",
    "aria-label": "Search fields",
    oninput: fill,
  });
  const only = element("button", { onclick: () => pick(matches().map((field) => field.place)) });
  const clear = element("button", { onclick: () => pick([]) }, "Clear");
  const bar = element("div", { class: "akz-bar" }, search, only, clear);
  const panel = element("div", { class: "akz-picker", hidden: "hidden" }, bar, list);
  const toggle = element("button", {
    "aria-expanded": "false",
    onclick() {
      panel.hidden = !panel.hidden;
      toggle.setAttribute("aria-expanded", !panel.hidden);
      if (panel.hidden) return;
      fill();
      search.focus();
    },
  });
  toggle.hidden = fields.length < 2;

  // First the name that was typed, then those that start like it; matches in descriptions last.
  function matches() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const holds = (text) => words.every((word) => text.toLowerCase().includes(word));
    const rank = ({ name }) => (holds(name) ? 1 - name.toLowerCase().startsWith(words[0]) : 2);
    const found = fields.filter(({ name, doc }) => holds(`${name} ${doc}`));
    const exact = ({ name }) => name.toLowerCase().split(/[\s._]+/).join() === words.join();
    return found.sort((a, b) => exact(b) - exact(a) || rank(a) - rank(b));
  }

  function choice({ name, type, doc, place }) {
    const box = element("input", {
      type: "checkbox",
      "aria-label": name,
      onchange: () => pick(box.checked ? [...picked(), place] : picked().filter((i) => i !== place)),
    });
    box.value = place;
    const cells = [name, type, doc].map((text) => element("span", { title: text }, text));
    return element("label", {}, box, ...cells);
  }

  function fill() {
    const found = matches();
    const more = found.length - MOST_LISTED;
    list.replaceChildren(...found.slice(0, MOST_LISTED).map(choice));
    if (more > 0) list.append(note(`${count(more)} more. Search to see them.`));
    if (!found.length) list.append(note("No field matches."));
    only.textContent = `Show ${search.value.trim() ? "only these" : "all"} (${count(found.length)})`;
    only.disabled = !found.length;
    update();
  }

  function update() {
    const places = new Set(picked());
    toggle.textContent = `Fields: ${count(places.size)} of ${count(fields.length)}`;
    for (const box of list.querySelectorAll("input")) box.checked = places.has(Number(box.value));
  }

  return { toggle, panel, update };
}

function note(text, failed = false) {
  return element("div", { class: failed ? "akz-note akz-failed" : "akz-note" }, text);
}

function grid(model) {
  const node = element("div", { class: "akz-scroll" });
  // Every view of the widget hears every answer, so a request's id names its view too.
  const view = Math.random().toString(36).slice(2);
  const waiting = new Map();
  let asked = 0;

  function ask(trail, start) {
    const id = `${view}-${asked++}`;
    model.send({ id, trail, start, turn: model.get("_shown").turn });
    return new Promise((resolve) => waiting.set(id, resolve));
  }

  function hear(answer) {
    waiting.get(answer.id)?.(answer);
    waiting.delete(answer.id);
  }

  const numeric = (rows, j) => (rows.some((row) => row[j].kind === "number") ? "akz-number" : "");

  function cell({ text, kind, tip, folded }, trail) {
    if (!folded) return element("td", { class: kind && `akz-${kind}`, title: tip }, text);
    const details = element("details", {}, element("summary", { title: tip }, text));
    details.addEventListener("toggle", () => unfold(details, trail), { once: true });
    return element("td", {}, details);
  }

  function line(label, cells, trailOf) {
    const made = cells.map((one, j) => cell(one, trailOf(j)));
    return element("tr", {}, element("th", {}, label), ...made);
  }

  async function unfold(details, trail, start = 0, table = element("table", {})) {
    const { text, names, labels, rows, total } = await ask(trail, start);
    if (text !== undefined) return details.append(element("div", { class: "akz-long" }, text));
    if (!start && names.length) {
      const heads = names.map((name, j) => element("th", { class: numeric(rows, j) }, name));
      table.append(element("tr", {}, element("th", {}), ...heads));
    }
    rows.forEach((cells, i) => {
      const item = [...trail, start + i];
      table.append(line(labels[i], cells, (j) => (names.length ? [...item, j] : item)));
    });
    if (!start) details.append(table);
    const next = start + rows.length;
    if (next === total) return;
    const more = element("button", {}, `Show more (${count(total - next)} left)`);
    more.addEventListener("click", () => {
      more.remove();
      unfold(details, trail, next, table);
    });
    details.append(more);
  }

  function update() {
    const { start, picked, rows, error } = model.get("_shown");
    waiting.clear();
    node.classList.remove("akz-busy");
    if (error) return node.replaceChildren(note(error, true));
    if (!picked.length) return node.replaceChildren(note("Pick some fields to show."));
    const heads = picked.map((place, j) => {
      const { name, type, doc } = model.get("_about").fields[place];
      const title = [name, type, doc].filter(Boolean).join("\n");
      return element("th", { class: numeric(rows, j), title }, name, element("small", {}, type));
    });
    const head = element("thead", {}, element("tr", {}, element("th", {}), ...heads));
    const lines = rows.map((cells, i) => line(count(start + i), cells, (j) => [j, i]));
    node.replaceChildren(element("table", {}, head, element("tbody", {}, ...lines)));
    node.scrollTop = 0;
  }

  function lagging() {
    const { start, picked } = model.get("_shown");
    const same = start === model.get("start") && `${picked}` === `${model.get("_picked")}`;
    node.classList.toggle("akz-busy", !same);
  }

  return { node, update, hear, lagging };
}

function render({ model, el }) {
  const [pages, fields, table] = [pager(model), picker(model), grid(model)];
  const title = element("b", {}, model.get("_about").title);
  const bar = element("div", { class: "akz-bar" }, title, fields.toggle, ...pages.nodes);
  // The attribute keeps JupyterLab's shortcuts away from what is typed here.
  const root = { class: "akz akz-explorer", "data-lm-suppress-shortcuts": "true" };
  el.append(element("div", root, bar, fields.panel, table.node));
  const listeners = [
    ["change:start", pages.update],
    ["change:start", table.lagging],
    ["change:page_size", pages.update],
    ["change:_picked", fields.update],
    ["change:_picked", table.lagging],
    ["change:_shown", table.update],
    ["msg:custom", table.hear],
  ];
  for (const [event, listener] of listeners) model.on(event, listener);
  for (const part of [pages, fields, table]) part.update();
  return () => listeners.forEach(([event, listener]) => model.off(event, listener));
}

export default { render };
