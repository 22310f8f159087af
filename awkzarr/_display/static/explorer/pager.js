// The buttons that turn pages. Their row numbers count only the rows that the filter keeps.

const PAGE_SIZES = [5, 10, 25, 50, 100];

function pager(model) {
  const total = () => model.get("_found").count;
  const size = () => model.get("page_size");
  const start = () => model.get("start");
  const go = (row) => change(model, "start", Math.max(0, Math.min(row, total() - 1)));
  const button = (text, name, row) =>
    element("button", { title: name, "aria-label": name, onclick: () => go(row()) }, text);
  const back = [
    button("«", "First page", () => 0),
    button("‹", "Previous page", () => start() - size()),
  ];
  const forward = [
    button("›", "Next page", () => start() + size()),
    button("»", "Last page", () => total() - size()),
  ];
  const jump = element("input", {
    class: "akz-jump",
    inputmode: "numeric",
    "aria-label": "Go to row",
    style: `width: ${count(model.get("_about").rows).length + 3}ch`,
    onclick: () => jump.select(),
    onchange: goToTyped,
    onkeydown: onEnter(goToTyped),
  });
  const range = element("span", { class: "akz-range" });
  const sizes = element("select", {
    "aria-label": "Rows per page",
    onchange: () => change(model, "page_size", Number(sizes.value)),
  });

  function goToTyped() {
    const typed = jump.value.replace(/[,_\s]/g, "");
    const row = Number(typed);
    if (typed && Number.isInteger(row)) go(row < 0 ? total() + row : row);
    update();
    if (document.activeElement === jump) jump.select();
  }

  function update() {
    const stop = Math.min(start() + size(), total());
    const { where, judged } = model.get("_found");
    const more = judged < model.get("_about").rows ? "+" : "";
    // The count of matches may grow while a number is being typed.
    if (document.activeElement !== jump || !more) jump.value = count(start());
    jump.title = `Go to ${where ? "match" : "row"}. A negative one counts from the end.`;
    range.textContent = total() ? `to ${count(stop - 1)} of ${count(total())}${more}` : `of 0${more}`;
    for (const one of back) one.disabled = start() === 0;
    for (const one of forward) one.disabled = stop === total();
    forward[1].disabled ||= Boolean(more);
    const offered = [...new Set([...PAGE_SIZES, size()])].sort((a, b) => a - b);
    sizes.replaceChildren(...offered.map((n) => new Option(`${n} rows`, n, false, n === size())));
  }

  return { nodes: [...back, jump, range, ...forward, sizes], update };
}
