// Helpers that build DOM elements. A user's data only ever becomes text nodes and attribute values.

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

function note(text, failed = false) {
  return element("div", { class: failed ? "akz-note akz-failed" : "akz-note" }, text);
}

function svg(attributes, ...paths) {
  const make = (tag, given) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(given)) node.setAttribute(name, value);
    return node;
  };
  const node = make("svg", { preserveAspectRatio: "none", ...attributes });
  node.append(...paths.map((path) => make("path", path)));
  return node;
}

// JupyterLab cancels the default action of Enter, so an input fires no change event for that key.
const onEnter = (action) => (event) => event.key === "Enter" && action();
