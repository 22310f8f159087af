// The panel in which fields are searched for and picked.

const MOST_LISTED = 1000;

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
  const none = element("button", { onclick: () => pick([]) }, "Show none");
  const clear = element("button", { onclick: clearSearch }, "Clear search");
  const bar = element("div", { class: "akz-bar" }, search, clear, only, none);
  const panel = element("fieldset", { class: "akz-picker", hidden: "hidden" }, bar, list);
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

  function clearSearch() {
    search.value = "";
    fill();
    search.focus();
  }

  // The fields that the search finds: an exact name first, then names that start with the first
  // word, then other names, and last the fields that match only by their description.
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
    clear.disabled = !search.value;
    update();
  }

  function update() {
    const places = new Set(picked());
    toggle.textContent = `Fields: ${count(places.size)} of ${count(fields.length)}`;
    for (const box of list.querySelectorAll("input")) box.checked = places.has(Number(box.value));
  }

  return { toggle, panel, update };
}
