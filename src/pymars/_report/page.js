// Draws the charts and runs the calculator. The user's text is only ever set as text.
"use strict";

const { charts, calculator } = JSON.parse(document.getElementById("data").textContent);
const DAY = 86400000;

// The default buttons include one that uploads the chart.
const CONFIG = { displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };
const AXIS = { automargin: true, gridcolor: "#eeeeee", zerolinecolor: "#bbbbbb", title: { standoff: 6 } };
const TEMPLATE = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 11 },
    margin: { l: 45, r: 12, t: 26, b: 30 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    showlegend: false,
    hovermode: "closest",
    xaxis: AXIS,
    yaxis: AXIS,
  },
};

function draw() {
  document.querySelectorAll(".chart").forEach((place, k) => {
    Plotly.newPlot(place, charts[k].data, { ...charts[k].layout, template: TEMPLATE }, CONFIG);
  });
}

// Days since 1970 by the clock of a zone.
function local(days, timeZone) {
  const format = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  const [, sign, ...lead] = format.format(Math.round(days * DAY)).match(/GMT([-+]?)(\d*):?(\d*):?(\d*)/);
  return days + (sign === "-" ? -1 : 1) * (lead[0] / 24 + lead[1] / 1440 + lead[2] / 86400);
}

// A function that evaluates any node on this row, in which a gap is NaN.
function evaluator(row) {
  const steps = [];
  const operations = {
    step: (k) => steps[k],
    read: (j, fill = NaN) => (Number.isNaN(row[j]) ? fill : row[j]),
    gap: (j, negated) => Number(Number(Number.isNaN(row[j])) !== negated),
    among: (j, ...values) => Number(values.includes(row[j])),
    lookup: (j, results) => results.of[row[j]] ?? 0,
    sum: (...parts) => parts.reduce((a, b) => a + b, 0),
    product: (...factors) => factors.reduce((a, b) => a * b, 1),
    quotient: (a, b) => a / b,
    square: (x) => x * x,
    power: Math.pow,
    mod: (a, b) => a - b * Math.floor(a / b),
    if_above: (a, b, then, otherwise) => (a > b ? then : otherwise),
    winner: (...scores) => scores.indexOf(Math.max(...scores)),
    local,
  };
  const evaluate = (node) =>
    Array.isArray(node) ? (operations[node[0]] ?? Math[node[0]])(...node.slice(1).map(evaluate)) : node;
  for (const node of calculator.steps) steps.push(evaluate(node));
  return evaluate;
}

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addField(field) {
  const parent = document.getElementById("fields");
  const id = `field-${field.j}`;
  element("label", parent, { htmlFor: id, textContent: field.name + (field.unit ? ` (${field.unit})` : "") });
  if (field.choices) {
    field.control = element("select", parent, { id });
    field.choices.forEach((name, code) => field.control.add(new Option(name, code)));
    if (field.hasGap) field.control.add(new Option("<missing>", ""));
  } else {
    field.control = element("input", parent, { id, type: field.isDate ? "datetime-local" : "number", step: "any" });
  }
  write(field, field.value);
}

function write({ control, isDate }, value) {
  if (isDate && value !== null) control.valueAsNumber = Math.round(value * DAY);
  else control.value = value ?? "";
}

function read({ control, isDate }) {
  return isDate ? control.valueAsNumber / DAY : control.value === "" ? NaN : Number(control.value);
}

function addRow(table, name, value, text = String(Number(value.toPrecision(7)))) {
  const row = element("tr", table);
  element("td", row, { textContent: name });
  element("td", row, { textContent: text }).dataset.value = value;
  return row;
}

function showReasons(evaluate, output) {
  const table = document.getElementById("reasons");
  const parts = calculator.parts.map(([name, nodes]) => [name, evaluate(nodes[output])]);
  parts.sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  // Five digits of the largest, so that the points line up.
  const places = 4 - Math.floor(Math.log10(Math.abs(parts[0]?.[1]) || 1));
  const short = (amount) => (places > 12 ? amount.toPrecision(5) : amount.toFixed(Math.max(0, places)));
  element("th", element("tr", table), { colSpan: 3, textContent: `Parts of ${calculator.scales[output]}` });
  addRow(table, "(average)", calculator.baseline[output], short(calculator.baseline[output]));
  for (const [name, amount] of parts) {
    const width = (50 * Math.abs(amount)) / (Math.abs(parts[0][1]) || 1);
    const bar = element("div", element("td", addRow(table, name, amount, short(amount))), { className: "bar" });
    const [left, background] = amount < 0 ? [50 - width, "#0072B2"] : [50, "#D55E00"];
    Object.assign(bar.style, { width: `${width}%`, marginLeft: `${left}%`, background });
  }
  const total = parts.reduce((sum, [, amount]) => sum + amount, calculator.baseline[output]);
  addRow(table, "(total)", total, short(total));
}

function calculate() {
  const { fields, outputs, classes } = calculator;
  const [table, warning] = ["outputs", "warning"].map((id) => document.getElementById(id));
  table.replaceChildren();
  document.getElementById("reasons").replaceChildren();
  const row = Object.fromEntries(fields.map((field) => [field.j, read(field)]));
  const names = (some) => some.map((field) => field.name).join(", ");
  const unread = fields.filter((f) => f.control.validity.badInput || (f.isNeeded && Number.isNaN(row[f.j])));
  if (unread.length) {
    warning.textContent = `Complete or correct: ${names(unread)}.`;
    return;
  }
  const beyond = fields.filter(
    ({ j, range, specials }) => range && (row[j] < range[0] || row[j] > range[1]) && !specials.includes(row[j]),
  );
  warning.textContent = beyond.length ? `Outside the training range: ${names(beyond)}.` : "";
  const evaluate = evaluator(row);
  const values = outputs.map(([, node]) => evaluate(node));
  outputs.forEach(([name], k) => {
    addRow(table, name.replace("_", " of "), values[k], classes.length && !k ? classes[values[0]] : undefined);
  });
  showReasons(evaluate, calculator.explainsWinner ? values[0] : 0);
}

function setUpCalculator() {
  calculator.fields.forEach(addField);
  for (const [name, row] of calculator.cases) {
    element("button", document.getElementById("cases"), { textContent: name }).onclick = () => {
      calculator.fields.filter((field) => field.j in row).forEach((field) => write(field, row[field.j]));
      calculate();
    };
  }
  document.getElementById("fields").addEventListener("input", calculate);
  calculate();
}

if (calculator) setUpCalculator();
draw();
