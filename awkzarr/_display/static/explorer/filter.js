// The filter box, its errors, and the count of its matches.

function filterBox(model, kernel) {
  const box = element("input", {
    type: "text",
    class: "akz-where",
    spellcheck: "false",
    autocomplete: "off",
    placeholder: "Filter, such as  x > 0 and any(jets.pt > 30)",
    "aria-label": "Filter",
    onkeydown: onEnter(apply),
  });
  const button = element("button", { onclick: apply }, "Apply");
  const result = element("span", { class: "akz-matches" });
  const problem = element("pre", { class: "akz-note akz-failed", role: "alert", hidden: "hidden" });
  let applied;
  let isCounting = false;
  let hasFailed = false;
  let isClosed = false;

  function show(error) {
    problem.textContent = error ?? "";
    problem.hidden = !error;
    box.setAttribute("aria-invalid", Boolean(error));
  }

  async function apply() {
    const { error } = await kernel.ask({ ask: "filter", where: box.value });
    show(error);
    hasFailed &&= Boolean(error);
    update();
  }

  // The kernel counts matches in short steps, so that cells and clicks can run in between.
  async function countOn() {
    isCounting = true;
    const { error } = await kernel.ask({ ask: "count" });
    isCounting = false;
    if ((hasFailed = Boolean(error))) show(error);
    // The new count may reach the model just after the answer.
    setTimeout(update);
  }

  function update() {
    const { where, judged, count: matches } = model.get("_found");
    const total = model.get("_about").rows;
    if (where !== applied) {
      box.value = applied = where;
      hasFailed = false;
      show();
    }
    const among = judged < total ? `the first ${count(judged)}` : count(total);
    result.textContent = where ? `${count(matches)} of ${among} rows match` : "";
    if (judged < total && !isCounting && !hasFailed && !isClosed) countOn();
  }

  return { nodes: [box, button, result], problem, update, close: () => (isClosed = true) };
}
