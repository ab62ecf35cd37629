// Draws the timeline. Each lane has its work above, and its stalls and sets in a strip below.
const GUTTER = 104, HEADING = 18, WORK_TOP = 4;
const [WORK_HEIGHT, STRIP_HEIGHT] = lanes.length > 7 ? [15, 6] : [22, 9];
const STRIP_TOP = WORK_TOP + WORK_HEIGHT + 1, LANE = STRIP_TOP + STRIP_HEIGHT + 2;
const MOST_ARROWS = 200, ARROW_SPACING = 48;  // above that many, a lane gets one arrow in each stretch of these pixels
const INK = "#1d2430", FAINT = "#5d6679", CRITICAL = "#d92d20", FAULT = "#c4167c";
let shapes = [];  // the rectangles that are on the screen, in the order in which they were drawn, each with its event
let plotWidth = 1;

let timelineHeight = 0;
for (const lane of lanes) {
  lane.opensCore = lanes[lane.position - 1]?.core !== lane.core;
  lane.top = timelineHeight + (lane.opensCore ? HEADING : 0);
  timelineHeight = lane.top + LANE;
}
byId("extent").style.height = `${timelineHeight}px`;

const toX = (cycle) => GUTTER + ((cycle - view.from) / view.span) * plotWidth;
const toCycle = (x) => view.from + ((x - GUTTER) / plotWidth) * view.span;
const stripMiddle = (lane) => lane.top + STRIP_TOP + STRIP_HEIGHT / 2;

// The event that is drawn at a point of the canvas. Failing that, the nearest in the lane, if it is close.
function eventAt(x, y) {
  y += byId("lanes").scrollTop;
  const gap = (at, low, size) => Math.max(low - at, at - (low + size - 0.01), 0);
  const near = shapes.filter(({ event, left, width }) => !gap(y, event.lane.top, LANE) && gap(x, left, width) <= 2);
  const distance = ({ left, top, width, height }) => gap(x, left, width) + gap(y, top, height);
  return x < GUTTER ? undefined : best(near.reverse(), (shape) => -distance(shape))?.event;
}

// An event's rectangle in whole pixels, cut to a little more than the plot.
function shapeOf(event) {
  const pixel = (cycle) => clamp(Math.round(toX(cycle)), GUTTER - 8, GUTTER + plotWidth + 8);
  const right = pixel(event.right), left = event.kind === SET ? Math.max(right - 3, pixel(0)) : pixel(event.left);
  const [top, height] = event.kind === WORK ? [WORK_TOP, WORK_HEIGHT] : [STRIP_TOP, STRIP_HEIGHT];
  return { event, left, width: Math.max(right - left, 1), top: event.lane.top + top, height };
}

function pen(id, height) {
  const canvas = byId(id), scale = window.devicePixelRatio, width = GUTTER + plotWidth;
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  Object.assign(canvas, { width: width * scale, height: height * scale });
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  return Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
}

function label(context, text, x, y, colour, room = Infinity) {
  context.fillStyle = colour;
  if (room > 16 && context.measureText(text).width < room) context.fillText(text, x, y);
}

function drawAxis() {
  const context = pen("axis", 16), rough = Math.max((view.span * 90) / plotWidth, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  label(context, "cycles", 0, 8, FAINT);
  for (let cycle = Math.ceil(view.from / step) * step; cycle <= view.from + view.span; cycle += step) {
    context.fillRect(toX(cycle), 2, 1, 14);
    label(context, number(cycle), toX(cycle) + 4, 8, FAINT, GUTTER + plotWidth - toX(cycle) - 4);
  }
}

function drawBar(context, shape) {
  const { event, left, top, width, height } = shape, works = event.kind === WORK, size = width - (width > 3);
  const dimmed = picked.sites.size && !picked.sites.has(event.site);
  const busy = width > 1 ? 1 : clamp(0.3 + (0.7 * shape.cycles * plotWidth) / view.span, 0, 1);
  context.globalAlpha = works ? (dimmed ? 0.6 : 1) * busy : picked.sites.has(event.site) ? 0.7 : 0.25;
  context.fillStyle = colourOf(event.lane.pipe);
  context.fillRect(left, top, size, height);
  context.globalAlpha = 1;
  shapes.push(shape);
  if (!works) return;
  const start = Math.max(left, GUTTER) + 3;
  label(context, event.site.name, start, top + height / 2, dimmed ? INK : "#fff", left + size - start);
  context.fillStyle = CRITICAL;
  if (event.critical) context.fillRect(left, top - 3, width, 2);
}

// Where several events share a pixel, it goes to the first, unless a later one is from the chosen line. The others add
// to its `cycles`, so that a pixel of work is as dark as its pipe is busy there.
function drawLane(context, lane) {
  const covered = [{ any: 0, chosen: 0 }, { any: 0, chosen: 0 }], to = view.from + view.span, bars = [];
  for (let k = firstAfter(lane, view.from); lane.events[k]?.floor <= to; k++) {
    const event = lane.events[k];
    if (!isBar(event) || event.right < view.from || event.left > to) continue;
    const track = covered[+(event.kind === WORK)], rank = picked.sites.has(event.site) ? "chosen" : "any";
    if (Math.max(Math.round(toX(event.right)), Math.round(toX(event.left)) + 1) > track[rank]) {
      bars.push((track.last = { ...shapeOf(event), cycles: 0 }));
      track.any = track[rank] = track.last.left + track.last.width;
    }
    track.last.cycles += event.right - event.left;
  }
  for (const bar of bars) drawBar(context, bar);
}

function drawArrow(context, { set, wait }, colour) {
  const tick = shapeOf(set);
  const [x0, y0, x1, y1] = [toX(set.right) - 1.5, stripMiddle(set.lane), toX(wait.right), stripMiddle(wait.lane)];
  const angle = Math.atan2(y1 - y0, x1 - x0);
  const wing = (turn) => `L${x1 - 6 * Math.cos(angle + turn)} ${y1 - 6 * Math.sin(angle + turn)}`;
  context.strokeStyle = context.fillStyle = colour;
  context.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
  context.fill(new Path2D(`M${x1} ${y1}${wing(0.4)}${wing(-0.4)}Z`));
  context.fillRect(tick.left, tick.top, tick.width, tick.height);
  shapes.push(tick);
  if (!isBar(wait)) shapes.push(shapeOf(wait));
}

// One arrow for each stretch of each lane: one on the critical path if there is one, or else one that ended a stall.
function thinned(some) {
  const kept = new Map(), rank = ({ wait }) => 2 * wait.critical + isStall(wait);
  for (const arrow of some) {
    const stretch = Math.floor(clamp(toX(arrow.wait.right), 0, GUTTER + plotWidth) / ARROW_SPACING);
    const key = stretch * lanes.length + arrow.wait.lane.position;
    if (!kept.has(key) || rank(arrow) > rank(kept.get(key))) kept.set(key, arrow);
  }
  return [...kept.values()];
}

// Draws the arrows that cross the view, wherever their ends are. Returns a note if some were left out.
function drawArrows(context) {
  const to = view.from + view.span;
  const crossing = arrows.filter(({ set, wait }) => set.right <= to && wait.right >= view.from && (set.lane.inSight || wait.lane.inSight));
  const drawn = crossing.length > MOST_ARROWS ? thinned(crossing) : crossing;
  for (const arrow of drawn) drawArrow(context, arrow, isStall(arrow.wait) ? "#1d243090" : "#1d243038");
  context.lineWidth = 2;
  for (const arrow of crossing) if (arrow.set === picked.event || arrow.wait === picked.event) drawArrow(context, arrow, INK);
  return drawn.length < crossing.length ? `${number(drawn.length)} of ${counted(crossing.length, "arrow")}; zoom in for all.` : "";
}

function outline(context, event, colour) {
  const shape = shapeOf(event);
  context.strokeStyle = colour;
  context.strokeRect(shape.left - 1, shape.top - 1, shape.width + 1, shape.height + 2);
  shapes.push(shape);
  return shape;
}

// Each access of a finding is outlined and has the finding's number, and a dashed line joins them.
function drawFinding(context, finding) {
  const marks = finding.lines.filter((line) => line.event).map((line) => outline(context, line.event, FAULT));
  const badges = marks.map(({ left, top, width }) => [left + width / 2, top + 1]);
  context.setLineDash([4, 3]);
  if (badges.length) context.stroke(new Path2D(`M${badges.join("L")}`));
  context.setLineDash([]);
  for (const [x, y] of badges) {
    const text = `${findings.indexOf(finding) + 1}`, width = context.measureText(text).width + 6;
    context.fillStyle = FAULT;
    context.fillRect(x - width / 2, y - 9, width, 12);
    label(context, text, x - width / 2 + 3, y - 2, "#fff");
  }
}

function drawTimeline() {
  const { clientWidth, clientHeight, scrollTop } = byId("lanes");
  plotWidth = Math.max(clientWidth - GUTTER, 1);
  shapes = [];
  const context = pen("timeline", clientHeight);
  context.translate(0, -scrollTop);
  for (const lane of lanes) lane.inSight = lane.top + LANE > scrollTop && lane.top - HEADING < scrollTop + clientHeight;
  const inSight = lanes.filter((lane) => lane.inSight);
  for (const lane of inSight) {
    context.fillStyle = "#e4e7ec";
    context.fillRect(10, lane.top + LANE - 1, clientWidth, 1);
    if (lane.opensCore) label(context, lane.core, 0, lane.top - HEADING / 2, FAINT);
    label(context, lane.pipe, 10, lane.top + LANE / 2, INK);
  }
  context.beginPath();
  context.rect(GUTTER - 2, scrollTop, plotWidth + 2, clientHeight);
  context.clip();
  for (const lane of inSight) drawLane(context, lane);
  const notes = [`Cycles ${number(view.from)} to ${number(view.from + view.span)}.`, drawArrows(context)];
  for (const finding of picked.finding ? [picked.finding] : findings) drawFinding(context, finding);
  if (picked.event) outline(context, picked.event, INK);
  if (data.leftOut) notes.push(`${number(data.leftOut)} later events are only in the Perfetto trace.`);
  byId("view").title = byId("view").textContent = notes.filter(Boolean).join(" ");
  drawAxis();
}

function scrollToLane(lane) {
  const frame = byId("lanes");
  frame.scrollTop = clamp(frame.scrollTop, lane.top + LANE - frame.clientHeight, lane.top - (lane.opensCore ? HEADING : 0));
}

viewListeners.push(drawTimeline);
pickListeners.push(() => {
  const subjects = picked.event ? [picked.event] : (picked.finding?.lines.map((line) => line.event) ?? []);
  for (const event of subjects.filter(Boolean).reverse()) scrollToLane(event.lane);
  drawTimeline();
});
byId("lanes").onscroll = drawTimeline;
new ResizeObserver(drawTimeline).observe(byId("lanes"));
