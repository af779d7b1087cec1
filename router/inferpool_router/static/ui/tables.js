// The tables of pools and workers.

import { byId, counted, element, update } from "./dom.js";

const TONES = { Serving: "good", ready: "good", Sleeping: "quiet", ScaledToZero: "quiet" };

export const poolName = (namespace, name) => (namespace ? `${namespace}/${name}` : name);

const cell = (...children) => element("td", {}, ...children);
const number = (value) => element("td", { className: "number" }, value);
const chips = (words) => cell(...words.map((word) => element("span", { className: "chip" }, word)));
const state = (word, detail) =>
  cell(
    element("span", { className: TONES[word] ?? "wait" }, word),
    detail && element("small", {}, detail),
  );

const poolRow = (pool) => [
  cell(element("b", {}, poolName(pool.namespace, pool.name))),
  state(pool.state, pool.detail),
  cell(pool.models.join(", ")),
  chips(pool.capabilities),
  number(pool.in_flight),
  number(pool.queued),
];

const workerRow = (worker) => [
  cell(worker.name),
  cell(poolName(worker.namespace, worker.pool)),
  state(worker.state, worker.problem),
  chips([...new Set(worker.models.flatMap((model) => model.capabilities))]),
  number(`${worker.load} / ${worker.max_concurrency ?? "∞"}`),
];

function fill(id, rows, otherwise) {
  if (!rows.length) rows = [[element("td", { colSpan: 6, className: "quiet" }, otherwise)]];
  update(byId(id), rows.map((cells) => element("tr", {}, ...cells)));
}

export function showTables(pools, workers) {
  const ready = workers.filter((worker) => worker.state === "ready").length;
  byId("summary").textContent =
    `${counted(pools.length, "pool")}, ${ready} of ${counted(workers.length, "worker")} ready`;
  fill("pools", pools.map(poolRow), "No pools yet. Apply an InferencePool.");
  fill("workers", workers.map(workerRow), "No workers.");
}
