// Helpers for the document. Text enters it only through `add`, which never reads it as markup.
const byId = (id) => document.getElementById(id);
const number = (value) => Math.round(value).toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

// Makes an element a row of a list: a click, Enter or the arrow keys call `action`.
function asRow(element, action) {
  element.classList.add("row");
  element.tabIndex = -1;
  element.onclick = action;
  return element;
}

// A list is one stop for Tab. The arrow keys go through its visible rows, from the one that has the focus or is chosen.
function asList(list) {
  list.tabIndex = 0;
  list.onkeydown = (event) => {
    const rows = [...list.querySelectorAll(".row:not([hidden])")];
    const here = rows.indexOf(event.target === list ? list.querySelector(".row.chosen:not([hidden])") : event.target);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity, Enter: 0, " ": 0 };
    if (!(event.key in steps) || !rows.length) return;
    event.preventDefault();
    const row = rows[clamp(here + steps[event.key], 0, rows.length - 1)];
    row.focus();
    row.click();
  };
  return list;
}

// Shows text beside the pointer, on whichever side keeps it inside the window. Without text, hides it.
function showTip(text, pointer) {
  const tip = byId("tip"), gap = 12;
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const beside = (at, size, room) => `${Math.max(at + gap + size < room ? at + gap : at - gap - size, 0)}px`;
  tip.style.left = beside(pointer.clientX, tip.offsetWidth, window.innerWidth);
  tip.style.top = beside(pointer.clientY, tip.offsetHeight, window.innerHeight);
}
