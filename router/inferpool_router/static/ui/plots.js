// A line for each pool over the last two minutes. The history lives in this tab.

import { byId, duration, element, shape, update } from "./dom.js";
import { poolName } from "./tables.js";

const WINDOW_SECONDS = 120;
// Rates and means are taken over this many samples, since one second holds few requests.
const SMOOTHING = 5;
const MOST_LINES = 8;

const PLOTS = [
  { title: "Running", value: (now) => now.in_flight },
  { title: "Queued", value: (now) => now.queued },
  {
    title: "Replies a second",
    value: (now, before, seconds) => (now.replies - before.replies) / seconds,
  },
  {
    title: "Mean time to first byte",
    value: (now, before) =>
      (now.first_byte_seconds - before.first_byte_seconds) / (now.replies - before.replies),
    format: duration,
    leastTop: 0.01,
  },
];
const COUNTS = ["in_flight", "queued", "replies", "first_byte_seconds"];
const TOTAL = Symbol("all pools");

// Of {time, pools}, where `pools` maps each name, and TOTAL, to its counts.
let samples = [];

export function plot(pools) {
  const time = performance.now() / 1000;
  const named = new Map(pools.map((pool) => [poolName(pool.namespace, pool.name), pool]));
  const sum = (count) => pools.reduce((total, pool) => total + pool[count], 0);
  const total = Object.fromEntries(COUNTS.map((count) => [count, sum(count)]));
  samples = samples.filter((sample) => time - sample.time < WINDOW_SECONDS);
  samples.push({ time, pools: new Map([...named, [TOTAL, total]]) });

  const busiest = [...named.keys()].sort((a, b) => activity(b) - activity(a));
  const names = busiest.slice(0, MOST_LINES).sort();
  update(byId("plots"), PLOTS.map((each) => figure(each, names, time)));
  const labels = names.map((name, index) => element("span", { className: `series-${index}` }, name));
  update(byId("legend"), labels);
}

function activity(name) {
  const seen = samples.map((sample) => sample.pools.get(name)).filter(Boolean);
  const last = seen.at(-1);
  return last.replies - seen[0].replies + last.in_flight + last.queued;
}

// NaN is a gap: no reply came, or the counts fell because the router restarted.
function values(name, value) {
  return samples.map((sample, index) => {
    const earlier = samples[Math.max(index - SMOOTHING, 0)];
    const now = sample.pools.get(name);
    const before = earlier.pools.get(name) ?? now;
    if (!now || now.replies < before.replies) return NaN;
    return value(now, before, sample.time - earlier.time);
  });
}

function figure({ title, value, format = (n) => `${+n.toFixed(1)}`, leastTop = 1 }, names, time) {
  const lines = names.map((name) => values(name, value));
  const top = Math.max(leastTop, ...lines.flat().filter(Number.isFinite));
  const span = Math.max(time - samples[0].time, 10);
  const drawing = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  lines.forEach((line, series) => {
    const steps = line.map((y, index) => {
      if (!Number.isFinite(y)) return "";
      const point = `${1 - (time - samples[index].time) / span} ${1 - y / top}`;
      return Number.isFinite(line[index - 1]) ? `L${point}` : `M${point}h0`;
    });
    drawing.append(shape("path", { d: steps.join(""), class: `series-${series}` }));
  });
  const latest = values(TOTAL, value).at(-1);
  const shown = element("output", { ariaLive: "off" }, Number.isFinite(latest) ? format(latest) : "–");
  const scale = element("small", {}, `0 to ${format(top)}, last ${Math.round(span)} s`);
  return element("figure", {}, element("figcaption", {}, title, shown), drawing, scale);
}
