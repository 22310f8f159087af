// The panel with one column's histogram under the current filter.

function histogramPanel(model, kernel) {
  const node = element("div", { class: "akz-histogram", hidden: "hidden" });
  let field = null;
  let where;
  // The number of the latest call of `open`. An earlier call stops asking when it sees a newer one.
  let latest = 0;

  function frame(title, ...content) {
    const close = element("button", { "aria-label": "Close histogram", onclick: () => open(null) }, "×");
    const filter = element("span", { class: "akz-kind" }, where ? `where ${where}` : "");
    const bar = element("div", { class: "akz-bar" }, element("b", {}, title, " ", filter), close);
    node.replaceChildren(bar, ...content);
  }

  function bar([text, number], tallest, side) {
    const size = number && `max(1px, ${(100 * number) / tallest}%)`;
    const title = `${text}: ${count(number)}`;
    return element("div", { title }, element("i", { style: `${side}: ${size}` }));
  }

  function chart({ bars, named, ends }) {
    const tallest = Math.max(1, ...bars.map(([, number]) => number));
    const text = (words) => element("span", {}, words);
    if (named) {
      const cells = bars.flatMap((one) => [text(one[0]), bar(one, tallest, "width"), text(count(one[1]))]);
      return element("div", { class: "akz-named" }, ...cells);
    }
    const columns = element("div", { class: "akz-bins" }, ...bars.map((one) => bar(one, tallest, "height")));
    const axis = element("div", { class: "akz-axis" }, ...ends.map(text));
    return element("div", { class: "akz-chart" }, text(count(tallest)), columns, axis);
  }

  async function open(place) {
    const mine = ++latest;
    field = place;
    where = model.get("_found").where;
    node.hidden = place === null;
    if (place === null) return node.replaceChildren();
    const { name } = model.get("_about").fields[place];
    let answer = { read: 0 };
    for (let first = true; "read" in answer; first = false) {
      frame(name, note(answer.read ? `Counting… ${count(answer.read)} rows read` : "Counting…"));
      answer = await kernel.ask({ ask: "histogram", field, first });
      if (mine !== latest) return;
    }
    if (answer.error) return frame(name, note(answer.error, true));
    const total = answer.bars.reduce((sum, [, number]) => sum + number, 0);
    const rest = answer.left_out ? ` Not drawn: ${answer.left_out}.` : "";
    frame(answer.label, total ? chart(answer) : "", note(`${count(total)} counted.${rest}`));
  }

  return {
    node,
    toggle: (place) => open(place === field ? null : place),
    update: () => field !== null && where !== model.get("_found").where && open(field),
    close: () => open(null),
  };
}
