"use strict";
const byId = (id) => document.getElementById(id);
const summary = JSON.parse(byId("summary").textContent);
const actions = JSON.parse(byId("actions").textContent);
const undone = new Set(summary.undone);
const PAGE = 50;
const COLOURS = 8;

// Controls and direction marks could make code read differently than it ran.
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069]/g;
const spelled = (text) =>
  text.replace(HIDDEN, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));

// Every piece of text goes through here, and becomes a text node.
function fill(node, children) {
  for (const child of children.flat()) {
    if (child) node.append(child instanceof Node ? child : spelled(String(child)));
  }
  return node;
}

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  return fill(node, children);
}

function draw(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children);
}

const count = (n) => n.toLocaleString("en-US");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const when = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
const duration = (s) => (s < 1 ? `${(s * 1000).toFixed(s < 0.01 ? 1 : 0)} ms` : `${s.toFixed(2)} s`);
const words = (status) => status.replace("_", " ");

function tally(pairs) {
  const sums = new Map();
  for (const [key, n] of pairs) sums.set(key, (sums.get(key) ?? 0) + n);
  return [...sums].sort((a, b) => b[1] - a[1]);
}

function showHeader() {
  const period = summary.period ? `, from ${summary.period.map(when).join(" to ")} UTC` : "";
  fill(byId("subject"), [summary.file + period]);
  const chain = summary.integrity;
  let text = "This is a trace, which has no chain to verify.";
  if (chain?.fault) {
    text = `The chain is broken: ${chain.fault}. What follows cannot be trusted.`;
  } else if (chain) {
    const checked = chain.signatures_checked ? "and signed" : "(signatures not checked)";
    text = `The chain of ${plural(chain.records, "record")} is intact`;
    text += `${chain.signed ? " " + checked : ""}.`;
    if (chain.torn) text += ` It holds ${plural(chain.torn, "torn line")}.`;
  }
  fill(byId("integrity"), [text]).className = chain?.fault ? "bad" : chain ? "good" : "quiet";
  const tile = (name, n, colour) => make("div", "", make("dt", "", name), make("dd", colour, count(n)));
  fill(byId("totals"), [
    tile("sessions", summary.sessions),
    tile("actions", summary.actions),
    tally(Object.entries(summary.statuses)).map(([status, n]) => tile(words(status), n, status)),
    tile("tool calls", summary.tools.reduce((sum, [, n]) => sum + n, 0)),
  ]);
}

function chart(colourOf) {
  const [width, height, left, top] = [1100, 190, 50, 10];
  const [first, last] = summary.period.map((time) => Math.floor(time / summary.barSeconds));
  const highest = tally(summary.refusals.map(([bar, , n]) => [bar, n]))[0][1];
  const step = (width - left) / (last - first + 1);
  const floor = top + height;
  const label = (x, y, anchor, text) => draw("text", { x, y, "text-anchor": anchor }, text);
  const stacked = new Map();
  const inOrder = [...summary.refusals].sort((a, b) => colourOf(a[1]).localeCompare(colourOf(b[1])));
  const bars = inOrder.map(([bar, rule, n]) => {
    stacked.set(bar, (stacked.get(bar) ?? 0) + n);
    const thick = Math.min(step * 0.85, 60);
    const place = {
      x: left + (bar - first + 0.5) * step - thick / 2,
      y: floor - (height * stacked.get(bar)) / highest,
      width: thick,
      height: (height * n) / highest,
    };
    const title = draw("title", {}, `${rule}: ${count(n)} from ${when(bar * summary.barSeconds)}`);
    return draw("rect", { ...place, class: colourOf(rule) }, title);
  });
  return draw(
    "svg",
    { viewBox: `0 0 ${width} ${floor + 22}`, role: "img", "aria-label": "Refusals by rule over time" },
    [top, floor].map((y) => draw("line", { x1: left, x2: width, y1: y, y2: y })),
    bars,
    label(left - 8, top + 4, "end", count(highest)),
    label(left - 8, floor + 4, "end", "0"),
    label(left, floor + 18, "start", when(first * summary.barSeconds)),
    label((left + width) / 2, floor + 18, "middle", `one bar is ${barWidth(summary.barSeconds)}`),
    label(width, floor + 18, "end", when((last + 1) * summary.barSeconds)),
  );
}

function barWidth(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];
  const [size, unit] = units.find(([size]) => seconds >= size);
  return plural(seconds / size, unit);
}

function showRefusals() {
  const rules = tally(summary.refusals.map(([, rule, n]) => [rule, n]));
  if (!rules.length) return fill(byId("refusals"), ["Nothing was refused."]);
  const colours = new Map(rules.map(([rule], rank) => [rule, `c${Math.min(rank, COLOURS - 1)}`]));
  const keys = rules.map(([rule, n]) => {
    const key = make("button", "", make("i", colours.get(rule)), `${rule} `, make("b", "", count(n)));
    key.onclick = () => {
      byId("rule").value = rule;
      showSessions();
      byId("filters").scrollIntoView();
    };
    return key;
  });
  fill(byId("refusals"), [chart((rule) => colours.get(rule)), make("div", "legend", keys)]);
}

const KEYWORDS =
  "False|None|True|and|as|assert|async|await|break|class|continue|def|del|elif|else|except|" +
  "finally|for|from|global|if|import|in|is|lambda|nonlocal|not|or|pass|raise|return|try|while|" +
  "with|yield";
// Nothing needs to be closed, so no text makes it backtrack.
const TOKEN = new RegExp(
  [
    /(?<comment>#[^\n]*)/,
    /(?<string>(?<triple>"""|''')(?:\\[^]|(?!\k<triple>)[^])*\k<triple>?|(?<quote>["'])(?:\\[^]|(?!\k<quote>)[^\n])*\k<quote>?)/,
    new RegExp(`(?<keyword>\\b(?:${KEYWORDS})\\b)`),
    /(?<number>\b\d[\w.]*)/,
    /\w+|[^]/,
  ].map((part) => part.source).join("|"),
  "g",
);

function highlighted(code) {
  const lines = [[]];
  for (const token of code.replace(/\r\n?/g, "\n").trimEnd().matchAll(TOKEN)) {
    const kind = ["comment", "string", "keyword", "number"].find((name) => token.groups[name]);
    token[0].split("\n").forEach((piece, position) => {
      if (position) lines.push([]);
      lines.at(-1).push(kind ? make("span", kind, piece) : piece);
    });
  }
  return lines;
}

function findingView(finding) {
  const verb = finding.stops ? "Refused" : finding.enforced ? "Warning" : "Let through";
  const origin = finding.origin === "worker" ? "says the worker" : finding.origin;
  return make(
    "div",
    finding.stops ? "finding stops" : "finding",
    make("b", "", `${verb} (${finding.rule}) `),
    finding.message || finding.name,
    make("span", "quiet", ` (${origin})`),
  );
}

function codeView(action) {
  const findings = action.findings ?? [];
  const lines = action.code ? highlighted(action.code) : [];
  const rows = lines.flatMap((pieces, index) => {
    const here = findings.filter((each) => each.line === index + 1);
    const mark = here.some((each) => each.stops) ? " stops" : here.length ? " noted" : "";
    const text = make("span", "", pieces);
    text.normalize();
    return [make("div", "line" + mark, make("span", "", index + 1), text), ...here.map(findingView)];
  });
  return [
    action.code && make("div", "code", rows),
    action.hash && make("p", "quiet", `Only the hash of the code was kept: ${action.hash}`),
    ...findings.filter((each) => !(each.line <= lines.length)).map(findingView),
  ];
}

function requestsView(action) {
  const row = (name, outcome, detail, text) =>
    make("tr", "", make("td", "", name), make("td", outcome, outcome),
      make("td", "quiet", detail), make("td", "", make("code", "", text)));
  const rows = [
    ...(action.approvals ?? []).map(([rule, name, yes, how]) =>
      row("approval", yes ? "approved" : "denied", how, `${rule} ${name ?? ""}`)),
    ...(action.pending ? [action.pending] : []).map(([rule, about, id]) =>
      row("approval", "pending", `id ${id}`, `${rule} ${about}`)),
    ...(action.calls ?? []).map((call) => {
      const detail = [call.seconds !== null && duration(call.seconds), call.error].filter(Boolean);
      const given = call.arguments === "null" ? "" : call.arguments;
      return row("tool call", call.outcome, detail.join(", "), `${call.tool} ${given}`);
    }),
    ...(action.connections ?? []).map(([to, outcome]) => row("connection", outcome, "", to)),
    ...(action.requests ?? []).map(([line, outcome, response]) => row("request", outcome, response, line)),
    ...(action.programs ?? []).map(([command, outcome]) => row("program", outcome, "", command)),
  ];
  return [
    rows.length && make("table", "", rows),
    action.leftOut && make("p", "quiet", `The log has ${count(action.leftOut)} more.`),
  ];
}

function actionView(action) {
  const [wall, cpu, memory] = action.usage ?? [];
  const files = (action.files ?? []).map(([path, writing]) => path + (writing ? " (to write)" : ""));
  const claims = [
    action.claimedStatus && `status ${words(action.status)}`,
    action.claimedStatus && action.error && `raised ${action.error}`,
    action.imports && `imported ${action.imports.join(", ")}`,
    files.length && `tried to open ${files.join(", ")}`,
  ].filter(Boolean);
  const details = [
    when(action.time),
    undone.has(action.position) && "undone afterwards",
    action.state && `variables ${words(action.state)}`,
    !action.claimedStatus && action.error,
    action.usage && `${duration(wall)} wall, ${duration(cpu)} CPU, ${(memory / 2 ** 20).toFixed(0)} MiB`,
    `policy ${action.policy}`,
    action.trace && `trace ${action.trace}`,
  ];
  return make(
    "article",
    "action",
    make("p", "head", make("b", "", `Action ${action.number}`), " ", make("b", action.status, words(action.status)),
      " ", details.filter(Boolean).flatMap((each) => [make("span", "quiet", each), " "])),
    codeView(action),
    requestsView(action),
    claims.length && make("p", "quiet", `The worker says: ${claims.join("; ")}.`),
  );
}

// Only what is asked for is built, which keeps a large report quick.
function paged(parent, items, view, noun) {
  const more = make("button");
  let shown = 0;
  more.onclick = () => {
    more.before(...items.slice(shown, shown + PAGE).map(view));
    shown += PAGE;
    more.textContent = `Show more ${noun} (${count(items.length - shown)} left)`;
    if (shown >= items.length) more.remove();
  };
  parent.append(more);
  more.onclick();
}

function sessionView(own, open) {
  const statuses = tally(own.map((action) => [action.status, 1]));
  const rules = new Set(own.flatMap((a) => a.findings ?? []).filter((f) => f.stops).map((f) => f.rule));
  const parts = [
    make("code", "", /^[0-9a-f]{32}$/.test(own[0].session) ? own[0].session.slice(0, 8) : own[0].session),
    make("span", "quiet", when(own[0].time)),
    ...statuses.map(([status, n]) => make("span", status, `${count(n)} ${words(status)}`)),
    make("span", "quiet", [...rules].join(", ")),
  ];
  const view = make("details", "", make("summary", "", parts.flatMap((part) => [part, " "])));
  const build = () => view.children.length === 1 && paged(view, own, actionView, "actions");
  view.ontoggle = build;
  if ((view.open = open)) build();
  return view;
}

function showSessions() {
  const [status, rule, tool] = ["status", "rule", "tool"].map((id) => byId(id).value);
  const text = byId("search").value.toLowerCase();
  const mentions = (action) =>
    [action.code, action.session, action.trace, ...(action.calls ?? []).map((call) => call.arguments),
      ...(action.requests ?? []).map(([line]) => line), ...(action.pending ?? []),
      ...(action.approvals ?? []).map(([, , , how]) => how)]
      .some((each) => each?.toLowerCase().includes(text));
  const chosen = actions.filter(
    (action) =>
      (!status || action.status === status) &&
      (!rule || action.findings?.some((each) => each.rule === rule)) &&
      (!tool || action.tools?.includes(tool)) &&
      (!text || mentions(action)),
  );
  const sessions = new Map();
  for (const action of chosen) {
    if (!sessions.has(action.session)) sessions.set(action.session, []);
    sessions.get(action.session).push(action);
  }
  const partial = actions.length < summary.actions
    ? ` Only the last ${count(actions.length)} of ${count(summary.actions)} actions are listed.` : "";
  byId("count").textContent =
    `${plural(chosen.length, "action")} in ${plural(sessions.size, "session")}, newest first.${partial}`;
  const newestFirst = [...sessions.values()].sort((a, b) => b[0].time - a[0].time);
  byId("sessions").replaceChildren();
  const view = (own) => sessionView(own, own === newestFirst[0] || sessions.size <= 5);
  paged(byId("sessions"), newestFirst, view, "sessions");
}

function offer(id, values) {
  const option = (value) => Object.assign(make("option", "", value || "any"), { value });
  fill(byId(id), ["", ...[...new Set(values)].sort()].map(option)).onchange = showSessions;
}

offer("status", Object.keys(summary.statuses));
offer("rule", [
  ...summary.refusals.map(([, rule]) => rule),
  ...actions.flatMap((action) => action.findings ?? []).map((each) => each.rule),
]);
offer("tool", summary.tools.map(([tool]) => tool));
byId("search").oninput = showSessions;
showHeader();
showRefusals();
showSessions();
