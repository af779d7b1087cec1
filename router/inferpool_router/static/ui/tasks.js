// What the playground can ask for. A task has:
//   needs     the capability that a model must have
//   accepts   the kinds of file it takes, by the capability that allows each
//   body      the request, from {model, can, text, file, dataUrl, speak, history}
//   read      shows the reply through {say, think, play}; may return messages for the history

import { events } from "./api.js";

const MAX_TOKENS = 512;

function mediaPart(file, url) {
  if (file.type.startsWith("audio/")) {
    const format = file.name.split(".").pop().toLowerCase();
    return { type: "input_audio", input_audio: { data: url.split(",").pop(), format } };
  }
  const type = file.type.startsWith("video/") ? "video_url" : "image_url";
  return { type, [type]: type === "image_url" ? { url, detail: "low" } : { url } };
}

const chat = {
  needs: "chat",
  path: "v1/chat/completions",
  hint: "A message. Enter sends it.",
  accepts: { image_input: "image/*", audio_input: "audio/*", video_input: "video/*" },
  body({ model, can, text, file, dataUrl, speak, history }) {
    const parts = file && [mediaPart(file, dataUrl), ...(text ? [{ type: "text", text }] : [])];
    return {
      model,
      messages: [...history, { role: "user", content: parts ?? text }],
      max_tokens: MAX_TOKENS,
      ...(speak
        ? { modalities: ["text", "audio"], audio: { voice: "alloy", format: "wav" } }
        : { stream: can("streaming") }),
    };
  },
  async read(reply, show, request) {
    let content = "";
    for await (const event of request.stream ? events(reply) : [await reply.json()]) {
      const part = event.choices[0]?.delta ?? event.choices[0]?.message ?? {};
      const text = part.content ?? part.audio?.transcript ?? "";
      show.think(part.reasoning_content ?? part.reasoning ?? "");
      show.say(text);
      content += text;
      if (part.audio?.data) show.play(`data:audio/wav;base64,${part.audio.data}`);
    }
    return [request.messages.at(-1), { role: "assistant", content }];
  },
};

const transcribe = {
  needs: "audio_input",
  path: "v1/audio/transcriptions",
  hint: "Attach a recording. Text here is a hint for its spelling.",
  accepts: { audio_input: "audio/*" },
  needsFile: true,
  body({ model, text, file }) {
    const form = new FormData();
    for (const [name, value] of Object.entries({ model, prompt: text, file })) {
      if (value) form.append(name, value);
    }
    return form;
  },
  read: async (reply, show) => show.say((await reply.json()).text),
};

const speak = {
  needs: "speech",
  path: "v1/audio/speech",
  hint: "Text to read aloud.",
  body: ({ model, text }) => ({ model, input: text, voice: "alloy" }),
  read: async (reply, show) => show.play(URL.createObjectURL(await reply.blob())),
};

const embed = {
  needs: "embedding",
  path: "v1/embeddings",
  hint: "Text to turn into a vector.",
  body: ({ model, text }) => ({ model, input: text }),
  async read(reply, show) {
    const vector = (await reply.json()).data[0].embedding;
    const start = vector.slice(0, 8).map((value) => value.toFixed(4));
    show.say(`${vector.length} dimensions: ${start.join(", ")}, …`);
  },
};

const rerank = {
  needs: "rerank",
  path: "v1/rerank",
  hint: "The query, then a document on each line. Shift-Enter starts a line.",
  body({ model, text }) {
    const [query, ...documents] = text.split("\n").filter((line) => line.trim());
    return { model, query, documents };
  },
  async read(reply, show, { documents }) {
    const { results } = await reply.json();
    const line = (result) => `${result.relevance_score.toFixed(3)}  ${documents[result.index]}`;
    show.say(results.map(line).join("\n"));
  },
};

export const TASKS = { Chat: chat, Transcribe: transcribe, Speak: speak, Embed: embed, Rerank: rerank };
