// Requests to the kernel, and the signs that it is slow to answer or gone.

const GONE = "This table has lost its kernel. Run the cell again to go on.";
const SLOW_MILLISECONDS = 5000;

function kernelLink(model, el) {
  // Every view of the widget hears every answer, so a request's id names its view too.
  const view = Math.random().toString(36).slice(2);
  const waiting = new Map();
  const status = element("span", { class: "akz-status", role: "status" });
  const banner = note(GONE, true);
  let asked = 0;
  let timer;
  let wasLost = false;
  banner.hidden = true;

  // ipywidgets puts this class on a view that was created after the kernel had gone.
  const isGone = () => wasLost || Boolean(el.closest(".jupyter-widgets-disconnected"));

  function lose() {
    wasLost = true;
    update();
  }

  function isLagging() {
    const { start, size, picked } = model.get("_shown");
    return `${[start, size, picked]}` !== `${["start", "page_size", "_picked"].map((name) => model.get(name))}`;
  }

  function update() {
    const gone = isGone();
    if (gone) for (const id of [...waiting.keys()]) settle({ id, error: GONE });
    banner.hidden = !gone;
    for (const controls of el.querySelectorAll("fieldset")) controls.disabled = gone;
    el.querySelector(".akz-scroll").classList.toggle("akz-busy", !gone && isLagging());
    const busy = !gone && (waiting.size > 0 || isLagging());
    status.textContent = busy ? "Waiting for the kernel…" : "";
    clearTimeout(timer);
    // Not every kind of notebook tells a widget that its kernel is gone. And anywidget drops all
    // answers if the page was too busy to load this module within two seconds.
    const doubt = () => status.append(" If it is idle or was restarted, run the cell again.");
    if (busy) timer = setTimeout(doubt, SLOW_MILLISECONDS);
  }

  function settle(answer) {
    waiting.get(answer.id)?.(answer);
    waiting.delete(answer.id);
  }

  function ask(request) {
    const id = `${view}-${asked++}`;
    const answer = new Promise((resolve) => waiting.set(id, resolve));
    if (!isGone()) model.send({ id, view, ...request });
    update();
    return answer;
  }

  function hear(answer) {
    settle(answer);
    update();
  }

  return { status, banner, ask, hear, lose, update };
}
