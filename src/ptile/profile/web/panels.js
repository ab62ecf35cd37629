// The heading, and the tabs under the timeline. This script comes last, and starts the page.
const COLUMNS = {
  critical: ["holds up", "Cycles of the critical path that this stall held up", (row) => (row.critical ? number(row.critical) : "–")],
  cycles: ["cycles", "Cycles of the critical path", (row) => number(row.cycles)],
  stood: ["stood still", "Cycles for which the pipe stood still, on the core where that was longest", (row) => number(row.cycles)],
  times: ["times", "Runs of the instruction that these cycles come from", (row) => number(row.times)],
  pipe: ["pipe", "", (row) => row.pipe],
  subject: ["waits for", "", (row) => row.waits_for],
  instruction: ["instruction", "", (row) => row.instruction],
  line: ["line", "", (row) => placeOf(sites[row.location])],
};
const FIGURES = new Set(["critical", "cycles", "stood", "times"]);
const TABLES = {
  "Stalls": { columns: ["critical", "stood", "times", "pipe", "subject", "instruction", "line"], wanted: isStall },
  "Critical path": { columns: ["cycles", "times", "pipe", "instruction", "line"], wanted: (event) => event.critical },
  "Orders nothing": { columns: ["stood", "times", "pipe", "instruction", "line"], wanted: () => true },
};
const tabs = [];

function openTab(tab) {
  for (const { button, panel } of tabs) {
    panel.hidden = panel !== tab.panel;
    button.setAttribute("aria-selected", !panel.hidden);
  }
  byId("panels").scrollTop = 0;
}

function addTab(title, build) {
  const tab = { button: add(byId("tabs"), "button", title), panel: asList(add(byId("panels"), "div")) };
  tab.button.role = "tab";
  tab.panel.role = "tabpanel";
  tab.button.onclick = () => openTab(tab);
  tabs.push(tab);
  build(tab.panel);
  return tab;
}

// A row leads to its longest event, and to one on the critical path if it has any.
function goToRow(row, wanted) {
  const place = sites[row.location].chain[0], own = place ? sitesAt(place) : new Set();
  const fits = (event) => own.has(event.site) && event.site.name === row.instruction && event.lane.pipe === row.pipe && wanted(event);
  const event = best(events.filter(fits), (each) => each.critical * total + lengthOf(each));
  if (event && (lengthOf(event) * plotWidth) / view.span < 2) fit([event]);
  if (event) goTo(event, { row, place }); else pick({ row, place });
}

function buildTable(panel, rows, { columns, wanted }) {
  const table = add(panel, "table"), head = add(table, "tr"), style = (name) => (FIGURES.has(name) ? "figure" : "");
  for (const name of columns) add(head, "th", COLUMNS[name][0], style(name)).title = COLUMNS[name][1];
  for (const row of rows) {
    const element = asRow(add(table, "tr"), () => goToRow(row, wanted));
    for (const name of columns) add(element, "td", COLUMNS[name][2](row), style(name));
    pickListeners.push(() => element.classList.toggle("chosen", picked.row === row));
  }
}

function buildFindings(panel) {
  add(panel, "p", `The check found ${data.verdict}.`, "note");
  for (const finding of findings) {
    const element = asRow(add(panel, "div", "", "finding"), () => goToFinding(finding));
    add(element, "b", `${findingName(finding)} `, finding.severity);
    add(element, "span", `${finding.message} `);
    add(element, "span", finding.lines.map((line) => placeOf(line.site)).join(", "), "note");
    pickListeners.push(() => element.classList.toggle("chosen", picked.finding === finding));
  }
}

function listenToSearch(search, tab) {
  search.oninput = () => {
    openTab(tab);
    const tile = filterTiles(search.value);
    pick(search.value ? { tile } : {});
  };
  search.onkeydown = (key) => {
    if (key.key === "Escape" && !search.value) byId("lanes").focus();
    if (key.key !== "Enter" && key.key !== "ArrowDown") return;
    key.preventDefault();
    openTab(tab);
    tab.panel.focus({ preventScroll: true });
  };
}

document.title = byId("title").textContent = data.title;
byId("limit").textContent = data.limit;
byId("caveat").textContent = data.caveat;
for (const [pipe, share] of data.busy) add(byId("busy"), "span", `${pipe} ${Math.round(share * 100)}% busy`).style.background = colourOf(pipe);

const addFindings = () => addTab(`Findings (${findings.length})`, buildFindings);
if (findings.length) addFindings();
for (const [title, table] of Object.entries(TABLES)) {
  const rows = data.tables[title];
  if (rows.length) addTab(`${title} (${rows.length})`, (panel) => buildTable(panel, rows, table));
}
listenToSearch(byId("search"), addTab("Buffers", buildBuffers));
if (data.verdict && !findings.length) addFindings();
openTab(tabs[0]);
showAll();
pick();
