"use strict";
// A lane's events are flat: start, length, site, and kind (plus 4 on the critical path).
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = { S: "#667085", MTE2: "#2e7dd1", MTE1: "#13a09b", M: "#e0781f", V: "#3e9b4f", FIX: "#9458c9", MTE3: "#c9508b" };
const KINDS = ["runs", "sets a flag", "waits", "waits at a barrier"];
const GUTTER = 104, LANE = 26, BUFFER = 62, MOST_ARROWS = 300, TABLE_ROWS = 8;
const number = (value) => Math.round(value).toLocaleString("en");
const total = Math.max(data.cycles, 1);
let view = { from: 0, to: total }, chosen = new Set(), boxes = [];

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function firstIndex(count, isPast) {
  let low = 0, high = count;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(middle)) high = middle; else low = middle + 1;
  }
  return low;
}

const plotWidth = () => byId("timeline").clientWidth - GUTTER;
const toX = (cycle, width) => GUTTER + ((cycle - view.from) / (view.to - view.from)) * width;
const toCycle = (x) => view.from + ((x - GUTTER) / plotWidth()) * (view.to - view.from);
const placeOf = (site) => `${data.sites[site][1].split(/[\\/]/).pop()}:${data.sites[site][2]}`;

// Layout: a heading above the lanes of each core, and for each event the latest end so far, to search by.
let timelineHeight = 0;
data.lanes.forEach((lane, index) => {
  lane.heading = index === 0 || data.lanes[index - 1].core !== lane.core;
  lane.top = timelineHeight + (lane.heading ? LANE : 0);
  timelineHeight = lane.top + LANE;
  lane.reach = new Float64Array(lane.events.length / 4);
  lane.reach.forEach((_, k) => (lane.reach[k] = Math.max(lane.reach[k - 1] || 0, lane.events[4 * k] + lane.events[4 * k + 1])));
});
const firstAfter = (lane, cycle) => firstIndex(lane.reach.length, (k) => lane.reach[k] >= cycle);

function pen(id, height) {
  const canvas = byId(id), scale = window.devicePixelRatio;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = height * scale;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}

function label(context, text, x, y, colour, room = Infinity) {
  context.fillStyle = colour;
  if (room === Infinity || (room > 24 && context.measureText(text).width < room)) context.fillText(text, x, y);
}

function drawAxis(width) {
  const context = pen("axis", 16), rough = (view.to - view.from) / 7, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  label(context, "cycles", 0, 8, "#667085");
  for (let cycle = Math.ceil(view.from / step) * step; cycle <= view.to; cycle += step) {
    context.fillRect(toX(cycle, width), 2, 1, 14);
    context.fillText(number(cycle), toX(cycle, width) + 4, 8);
  }
}

// The pixels of an event that the next piece of work does not cover.
function roomFor(events, k, left, right, width) {
  for (k += 4; k < events.length && toX(events[k], width) < right; k += 4) {
    if (events[k + 3] % 4 === 0) right = toX(events[k], width);
  }
  return right - left - 6;
}

function drawLane(context, lane, width) {
  const events = lane.events, painted = [0, 0];  // work and stalls each skip the pixels that they have covered
  for (let k = 4 * firstAfter(lane, view.from); k < events.length && events[k] <= view.to; k += 4) {
    const works = events[k + 3] % 4 === 0, picked = chosen.has(events[k + 2]);
    const left = Math.max(toX(events[k], width), GUTTER), right = toX(events[k] + events[k + 1], width);
    if (right < GUTTER || (!picked && (right <= painted[+works] || (!works && right - left < 1)))) continue;
    const size = Math.max(right - left - (right - left > 4), 1), inset = works ? 4 : 10;
    painted[+works] = left + size;
    context.globalAlpha = picked ? 1 : works ? (chosen.size ? 0.45 : 1) : 0.2;
    context.fillStyle = picked && !works ? "#1d2430" : COLOURS[lane.pipe];
    context.fillRect(left, lane.top + inset, size, LANE - 2 * inset);
    context.globalAlpha = 1;
    if (works && size > 4) context.clearRect(left - 1, lane.top + inset, 1, LANE - 2 * inset);  // transfers overlap
    if (works && events[k + 3] >= 4) {
      context.fillStyle = "#d92d20";
      context.fillRect(left, lane.top + LANE - 3, size, 2);
    }
    if (works) label(context, data.sites[events[k + 2]][0], left + 4, lane.top + LANE / 2, "#fff", roomFor(events, k, left, right, width));
  }
}

function drawArrows(context, width) {
  const after = (cycle) => firstIndex(data.arrows.length, (k) => data.arrows[k][0] >= cycle);
  const first = after(view.from), last = after(view.to);
  if (last - first > MOST_ARROWS) return false;
  context.strokeStyle = context.fillStyle = "#1d243090";
  for (const [end, to, start, from] of data.arrows.slice(first, last)) {
    if (start < view.from) continue;
    const [x0, y0] = [toX(start, width), data.lanes[from].top + LANE / 2], [x1, y1] = [toX(end, width), data.lanes[to].top + LANE / 2];
    const angle = Math.atan2(y1 - y0, x1 - x0);
    context.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
    const wing = (turn) => `L${x1 - 6 * Math.cos(angle + turn)} ${y1 - 6 * Math.sin(angle + turn)}`;
    context.fill(new Path2D(`M${x1} ${y1}${wing(0.4)}${wing(-0.4)}Z`));
  }
  return true;
}

function drawMemory(width) {
  const context = pen("memory", data.buffers.length * BUFFER);
  boxes = [];
  data.buffers.forEach((buffer, index) => {
    const top = index * BUFFER, used = buffer.tiles.reduce((most, tile) => Math.max(most, tile[2]), 1);
    const toY = (address) => top + (address / used) * (BUFFER - 8), kib = (bytes) => +(bytes / 1024).toFixed(1);
    context.fillStyle = "#f2f4f7";
    context.fillRect(GUTTER, top, width, BUFFER - 8);
    label(context, buffer.name, 0, top + 8, "#1d2430");
    label(context, `${kib(used)}${buffer.capacity ? ` of ${kib(buffer.capacity)}` : ""} KiB`, 0, top + 22, "#667085");
    buffer.tiles.forEach(([name, low, high, start, end, site], k) => {
      const left = Math.max(toX(start, width), GUTTER), right = Math.min(toX(end, width), GUTTER + width);
      if (right < left) return;
      const box = { left, right: right + 1, top: toY(low), bottom: Math.max(toY(high) - 1, toY(low) + 2), site };
      box.text = `${name}: ${data.sites[site][0]}\nbytes ${number(low)} to ${number(high)}\ncycles ${number(start)} to ${number(end)}`;
      boxes.push(box);
      context.fillStyle = `hsl(${(k * 67 + index * 40 + 200) % 360} 55% ${chosen.has(site) ? 55 : 74}% / 0.85)`;
      context.fillRect(left, box.top, box.right - left, box.bottom - box.top);
      if (box.bottom - box.top >= 8) label(context, name, left + 4, (box.top + box.bottom) / 2, "#1d2430", right - left);
    });
  });
}

function draw() {
  const context = pen("timeline", timelineHeight), width = plotWidth(), window_ = byId("lanes");
  for (const lane of data.lanes) {
    if (lane.top + LANE < window_.scrollTop || lane.top - LANE > window_.scrollTop + window_.clientHeight) continue;
    if (lane.heading) label(context, lane.core, 0, lane.top - LANE / 2, "#667085");
    label(context, lane.pipe, 10, lane.top + LANE / 2, "#1d2430");
    drawLane(context, lane, width);
  }
  const notes = [`Cycles ${number(view.from)} to ${number(view.to)}.`];
  if (!drawArrows(context, width)) notes.push("Zoom in to see flags.");
  if (data.leftOut) notes.push(`${number(data.leftOut)} later events are only in the Perfetto trace.`);
  byId("view").textContent = notes.join(" ");
  drawAxis(width);
  drawMemory(width);
}

function show(from, length) {
  length = Math.min(Math.max(length, 8), total);
  from = Math.min(Math.max(from, 0), total - length);
  view = { from, to: from + length };
  draw();
}

function choose(file, line, reveal) {
  chosen = new Set(data.sites.flatMap((site, k) => (site[1] === file && site[2] === line ? [k] : [])));
  for (const row of document.querySelectorAll(".line")) {
    const isChosen = row.classList.toggle("chosen", row.dataset.file === file && +row.dataset.line === line);
    if (isChosen && reveal) byId("source").scrollTop = row.offsetTop - byId("source").offsetTop - byId("source").clientHeight / 2;
  }
  draw();
}
const chooseSite = (site) => choose(data.sites[site]?.[1], data.sites[site]?.[2], true);

function eventAt(x, y) {
  const lane = data.lanes.find((each) => each.top <= y && y < each.top + LANE);
  let found;
  for (let k = lane ? 4 * firstAfter(lane, toCycle(x - 1)) : 0; lane && lane.events[k] <= toCycle(x + 1); k += 4) {
    const [start, length, site, kind] = lane.events.slice(k, k + 4);
    if (start + length < toCycle(x - 1) || length < (found?.length ?? 0)) continue;
    const text = `${data.sites[site][0]} ${KINDS[kind % 4]} on ${lane.pipe}\n${placeOf(site)}\n${number(length)} cycles from ${number(start)}`;
    found = { site, length, text };
  }
  return found;
}
const tileAt = (x, y) => boxes.findLast((box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom);

for (const [id, find] of [["timeline", eventAt], ["memory", tileAt]]) {
  const canvas = byId(id), tip = byId("tip");
  let dragged = 0;
  canvas.addEventListener("wheel", (event) => {
    if (event.offsetX < GUTTER) return;  // there the wheel scrolls through the cores
    event.preventDefault();
    const anchor = toCycle(event.offsetX), factor = Math.exp(Math.sign(event.deltaY) * 0.25);
    show(anchor - (anchor - view.from) * factor, (view.to - view.from) * factor);
  }, { passive: false });
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = (event) => {
    const hit = event.buttons ? undefined : find(event.offsetX, event.offsetY);
    tip.hidden = !hit;
    tip.textContent = hit?.text ?? "";
    Object.assign(tip.style, { left: `${event.clientX + 12}px`, top: `${event.clientY + 12}px` });
    if (!event.buttons) return;
    dragged += Math.abs(event.movementX);
    show(toCycle(GUTTER - event.movementX), view.to - view.from);
  };
  canvas.onpointerleave = () => (tip.hidden = true);
  canvas.onclick = (event) => dragged < 4 && chooseSite(find(event.offsetX, event.offsetY)?.site);
  canvas.ondblclick = () => show(0, total);
}

document.title = byId("title").textContent = data.title;
byId("caveat").textContent = data.caveat;
for (const [pipe, share] of data.busy) add(byId("busy"), "span", `${pipe} ${Math.round(share * 100)}% busy`).style.background = COLOURS[pipe];
for (const [title, entries] of data.tables.filter((table) => table[1].length)) {
  const section = add(byId("tables"), "section");
  add(section, "h2", title);
  const table = add(section, "table"), head = add(table, "tr");
  for (const name of ["cycles", "times", "pipe", "instruction", "line"]) add(head, "th", name);
  for (const [site, pipe, cycles, times] of entries.slice(0, TABLE_ROWS)) {
    const row = add(table, "tr");
    row.dataset.site = site;
    row.onclick = () => chooseSite(site);
    for (const text of [number(cycles), number(times), pipe, data.sites[site][0], placeOf(site)]) add(row, "td", text);
  }
}
for (const [file, lines] of data.files) {
  add(byId("source"), "h2", file.split(/[\\/]/).pop()).title = file;
  for (const [line, text] of lines) {
    const row = add(byId("source"), "div", text || " ");
    row.className = "line";
    Object.assign(row.dataset, { file, line });
    row.onclick = () => choose(file, line, false);
  }
}
byId("lanes").onscroll = window.onresize = draw;
draw();
