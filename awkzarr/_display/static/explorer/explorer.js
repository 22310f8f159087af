// The front end of Dataset.explore. widget.py joins the files of this folder into one module.

function render({ model, el }) {
  const kernel = kernelLink(model, el);
  const [pages, fields] = [pager(model), picker(model)];
  const [filter, histogram] = [filterBox(model, kernel), histogramPanel(model, kernel)];
  const table = rowTable(model, kernel, histogram.toggle);
  const { title, saved } = model.get("_about");
  const bar = (...nodes) => element("fieldset", { class: "akz-bar" }, ...nodes);
  el.append(
    element("style", {}, `.${saved} { display: none; }`),
    element(
      "div",
      // The attribute keeps JupyterLab's shortcuts away from what is typed here.
      { class: "akz mathjax_ignore tex2jax_ignore akz-explorer", "data-lm-suppress-shortcuts": "true" },
      bar(element("b", {}, title), fields.toggle, element("span", { class: "akz-pages" }, ...pages.nodes)),
      kernel.banner,
      fields.panel,
      bar(...filter.nodes),
      filter.problem,
      histogram.node,
      element("div", { class: "akz-rows" }, table.node, kernel.status),
    ),
  );
  const listeners = [
    ["change:start change:page_size change:_found", pages.update],
    ["change:_picked", fields.update],
    ["change:_found", filter.update],
    ["change:_found", histogram.update],
    ["change:_shown", table.update],
    ["change:start change:page_size change:_picked change:_shown", kernel.update],
    ["msg:custom", kernel.hear],
    // Once a widget shows, ipywidgets sends this event only when it loses its kernel.
    ["comm_live_update", kernel.lose],
  ].flatMap(([events, listener]) => events.split(" ").map((event) => [event, listener]));
  for (const [event, listener] of listeners) model.on(event, listener);
  for (const part of [pages, fields, filter, table, kernel]) part.update();
  return () => {
    listeners.forEach(([event, listener]) => model.off(event, listener));
    filter.close();
    histogram.close();
  };
}

export default { render };
