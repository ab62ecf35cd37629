// The profile, unpacked: lanes of events that are linked to their causes, flags and findings.
const data = JSON.parse(byId("data").textContent);
const { lanes, sites, files, findings } = data;
const total = Math.max(data.cycles, 1);
const [WORK, SET, WAIT, BARRIER] = [0, 1, 2, 3];
const COLOURS = { S: "#667085", MTE2: "#2e7dd1", MTE1: "#0e8c87", M: "#d06a14", V: "#3a8f49", FIX: "#9458c9", MTE3: "#a5722a" };
const colourOf = (pipe) => COLOURS[pipe] ?? COLOURS.S;

for (const file of files) Object.assign(file, { name: file.path.split(/[\\/]/).pop(), texts: new Map(file.lines) });
const placeName = ([file, line]) => `${files[file].name}:${line}`;
const placeOf = (site) => (site.chain.length ? placeName(site.chain[0]) : "");
const samePlace = (a, b) => a[0] === b[0] && a[1] === b[1];
const sitesAt = (place) => new Set(sites.filter((site) => site.chain.some((each) => samePlace(each, place))));

// A pipe starts more work while earlier work is still under way. So that no bar hides another, each is drawn from
// `left` to `right`, which is at most the start of the next. A set is drawn there too, with the work that it follows.
// To search by, `reach` is the latest `right` so far, and `floor` is the earliest `left` from here on.
function layOut(own) {
  let nextWork = Infinity, floor = Infinity, reach = 0;
  for (let k = own.length - 1; k >= 0; k--) {
    const event = own[k];
    event.right = Math.min(event.end, nextWork);
    event.left = Math.min(event.start, event.right);
    event.floor = floor = Math.min(floor, event.left);
    if (event.kind === WORK) nextWork = event.start;
  }
  for (const event of own) event.reach = reach = Math.max(reach, event.right);
}

const events = [];
lanes.forEach((lane, position) => {
  const flat = lane.events;
  Object.assign(lane, { position, events: [] });
  for (let k = 0; k < flat.length; k += 4) {
    const [site, kind, subject] = data.labels[flat[k + 2]], start = flat[k], end = start + flat[k + 1];
    const event = { lane, index: k / 4, site: sites[site], kind, subject, start, end, back: flat[k + 3], critical: false };
    lane.events.push(event);
    events.push(event);
  }
  layOut(lane.events);
});
events.forEach((event, k) => (event.cause = event.back ? events[k - event.back] : null));
for (const k of data.critical) events[k].critical = true;
const arrows = data.arrows.map(([set, wait]) => ({ set: events[set], wait: events[wait] }));
for (const line of findings.flatMap((finding) => finding.lines)) Object.assign(line, { site: sites[line.site], event: events[line.event] });

const lengthOf = (event) => event.end - event.start;
const isStall = (event) => event.kind >= WAIT && lengthOf(event) > 0;
const isBar = (event) => event.kind === WORK || isStall(event);
const setsFor = (wait) => arrows.filter((arrow) => arrow.wait === wait).map((arrow) => arrow.set).sort((a, b) => b.end - a.end);
const waitsFor = (set) => arrows.filter((arrow) => arrow.set === set).map((arrow) => arrow.wait);

// One step back in time: to the set that ended a wait, or else to whatever let the event start.
const before = (event) => setsFor(event)[0] ?? event.cause;

// One step forward: to a wait that a set ended, or else to something that the event let start.
function after(event) {
  const following = event.kind === SET ? waitsFor(event) : events.filter((other) => other.cause === event);
  return following.find((other) => other.critical) ?? following[0];
}

// The index of the first event of the lane that is not wholly drawn before this cycle.
function firstAfter(lane, cycle) {
  let low = 0, high = lane.events.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lane.events[middle].reach >= cycle) high = middle; else low = middle + 1;
  }
  return low;
}

// The item with the highest score.
function best(items, score) {
  let found, highest = -Infinity;
  for (const item of items) if (score(item) > highest) [found, highest] = [item, score(item)];
  return found;
}

function headline(event) {
  const { name } = event.site, { pipe } = event.lane;
  if (event.kind === WORK) return `${name} runs on ${pipe}`;
  return `${name}: ${pipe} ${event.kind === SET ? "signals" : "waits for"} ${event.subject}`;
}

function timing(event) {
  if (event.kind === SET) return `at cycle ${number(event.end)}`;
  if (!isBar(event)) return `at cycle ${number(event.end)}, with no stall`;
  return `${counted(lengthOf(event), "cycle")}, from ${number(event.start)} to ${number(event.end)}`;
}
