// Which worker answered, from the reply's headers, and why, from the router's explanation.

import { counted, duration, element } from "./dom.js";

const MOST_REJECTIONS = 4;
const line = (...children) => element("li", {}, ...children);
const bold = (text) => element("b", {}, text);

export function reasons(headers, seconds, explanation) {
  const pool = headers?.get("x-inferpool-pool");
  const lines = [];
  if (pool) {
    const attempts = Number(headers.get("x-inferpool-attempts"));
    const worker = headers.get("x-inferpool-worker");
    const after = ` after ${duration(seconds)}${attempts > 1 ? ` and ${attempts} attempts` : ""}.`;
    lines.push(line("Answered by ", bold(worker), " of ", bold(pool), after));
  }
  if (!explanation) return lines;
  const { capabilities, candidates, rejected } = explanation;
  lines.push(line(`The request needs ${capabilities.join(", ")}. `, choice(pool, candidates)));
  // Pools that serve another name altogether were never in question.
  const telling = rejected.filter(({ reason }) => !reason.startsWith("it serves "));
  for (const { pool, worker, reason } of telling.slice(0, MOST_REJECTIONS)) {
    lines.push(line("Not ", bold(worker ?? pool), `: ${reason}.`));
  }
  return lines;
}

function choice(pool, candidates) {
  const own = candidates.find((candidate) => candidate.pool === pool);
  if (!own) return null;
  if (!own.preferred) return "The preferred pools were full or had no ready worker.";
  if (!own.worker) return `It waited for a worker (${own.waiting_for}).`;
  const others = candidates.filter((candidate) => candidate.pool !== pool);
  const equals = new Set(others.filter((other) => other.preferred).map((other) => other.pool));
  if (equals.size) {
    return `Its weight, ${own.weight}, shares these with ${counted(equals.size, "equal pool")}.`;
  }
  return others.length
    ? "Of the pools that can serve it, this one has the fewest capabilities to spare."
    : "No other pool can serve it.";
}
