// Requests to the router that served this page. Paths are relative, so a prefix does no harm.

const KEY = "inferpool-key";

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

// Sends an object as JSON and a FormData as a form. Throws an Error with `status` on a refusal.
export async function call(path, body, signal) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  const message = `${reply.status}: ${refusal?.error?.message ?? reply.statusText}`;
  throw Object.assign(new Error(message), { status: reply.status, headers: reply.headers });
}

// The JSON of each server-sent event.
export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      const data = line.startsWith("data:") && line.slice(5).trim();
      if (!data || data === "[DONE]") continue;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
