// Helpers that both pages share. Text is only ever appended as text nodes, and never parsed as HTML.
const data = JSON.parse(document.querySelector("#data").textContent);
const findElement = (selector, root = document) => root.querySelector(selector);

/** Create an element, as in createElement("span.minor", {title: "…"}, "text", node). */
function createElement(tagAndClasses, attributes = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  return setChildren(element, children.flat());
}

/** Replace the children of `element`, skipping those that are null or false, and return it. */
function setChildren(element, children) {
  element.replaceChildren();
  for (const child of children) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

const computeSum = (values) => values.reduce((total, value) => total + value, 0);
// Intl rounds the decimal value: 0.285 is 29%, where Math.round(100 * 0.285) is 28.
const formatPercentage = new Intl.NumberFormat("en", { style: "percent" }).format;
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const listUnique = (values) => [...new Set(values)];
