// The page of rows, the pictures in its cells, and what unfolds from them.

function sparkline({ line, cut }) {
  const width = line.length - 1;
  // Each segment of the line starts with a dot, so that a number between two gaps shows too.
  const moves = line.map((y, x) => {
    if (y === null) return "";
    return (line[x - 1] ?? null) === null ? `M${x} ${100 - y}h0` : `L${x} ${100 - y}`;
  });
  const attributes = { viewBox: `0 0 ${width} 100`, class: cut ? "akz-spark akz-cut" : "akz-spark" };
  return svg(attributes, { d: moves.join("") });
}

function thumbnail({ image, width, height }) {
  const canvas = element("canvas", { class: "akz-thumbnail", width, height });
  const bytes = Uint8ClampedArray.from(atob(image), (character) => character.charCodeAt(0));
  canvas.getContext("2d").putImageData(new ImageData(bytes, width, height), 0, 0);
  return canvas;
}

function rowTable(model, kernel, showHistogram) {
  const node = element("div", { class: "akz-scroll" });
  let before = model.get("_shown").picked;

  // The CSS classes for each column. All cells of a column share them, so that they line up.
  function classes(rows) {
    return (rows[0] ?? []).map((_, j) => {
      const any = (test) => rows.some((row) => test(row[j]));
      if (any((cell) => cell.kind === "number")) return "akz-number";
      return [any((cell) => cell.folded) && "akz-folds", any((cell) => cell.line) && "akz-lines"]
        .filter(Boolean)
        .join(" ");
    });
  }

  function cell(one, trail, kind) {
    const picture = one.line ? sparkline(one) : one.image ? thumbnail(one) : "";
    const attributes = { class: `${kind} ${one.kind === "none" ? "akz-none" : ""}`.trim() };
    const title = one.cut ? `${one.tip}\nThe line shows only the first items.` : one.tip;
    if (!one.folded) return element("td", { ...attributes, title }, picture, one.text);
    const details = element("details", {}, element("summary", { title }, picture, one.text));
    details.addEventListener("toggle", () => unfold(details, trail), { once: true });
    return element("td", attributes, details);
  }

  function lines(labels, rows, trailOf) {
    const kinds = classes(rows);
    return rows.map((cells, i) => {
      const made = cells.map((one, j) => cell(one, trailOf(i, j), kinds[j]));
      return element("tr", {}, element("th", {}, labels[i]), ...made);
    });
  }

  async function unfold(details, trail, start = 0, table = element("table", {})) {
    const sign = details.appendChild(note("Waiting for the kernel…"));
    const request = { ask: "inside", trail, start, turn: model.get("_shown").turn };
    const { error, text, names, labels, rows, total } = await kernel.ask(request);
    sign.remove();
    if (error) return details.append(note(error, true));
    if (text !== undefined) return details.append(element("div", { class: "akz-long" }, text));
    if (!start && names.length) {
      const kinds = classes(rows);
      const heads = names.map((name, j) => element("th", { class: kinds[j] }, name));
      table.append(element("tr", {}, element("th", {}), ...heads));
    }
    table.append(...lines(labels, rows, (i, j) => [...trail, start + i, ...(names.length ? [j] : [])]));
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

  function heading(place, kind) {
    const { name, type, doc } = model.get("_about").fields[place];
    const title = [name, type, doc, "Click for its histogram."].filter(Boolean).join("\n");
    const attributes = { title, "aria-label": `Histogram of ${name}`, onclick: () => showHistogram(place) };
    return element("th", { class: kind }, element("button", attributes, name, element("small", {}, type)));
  }

  function update() {
    const { picked, rows, numbers, error } = model.get("_shown");
    const added = picked.findIndex((place) => !before.includes(place));
    const left = node.scrollLeft;
    before = picked;
    if (error) return node.replaceChildren(note(error, true));
    if (!picked.length) return node.replaceChildren(note("Pick some fields to show."));
    const kinds = classes(rows);
    const heads = picked.map((place, j) => heading(place, kinds[j]));
    const corner = element("th", {});
    const head = element("thead", {}, element("tr", {}, corner, ...heads));
    const body = element("tbody", {}, ...lines(numbers.map(count), rows, (i, j) => [j, i]));
    node.replaceChildren(element("table", {}, head, body));
    node.scrollTo(left, 0);
    if (added < 0) return;
    // A field that was just picked comes into view.
    const [x, edge] = [heads[added], corner].map((one) => one.getBoundingClientRect());
    node.scrollLeft += x.left - edge.right;
    heads[added].classList.add("akz-added");
  }

  return { node, update };
}
