# The routes and their replies. openapi.py adds the request bodies from the worker's own models.
openapi: 3.1.0
info:
  title: inferpool
  summary: Many models behind one OpenAI-compatible address
  description: >-
    The routes of a router. Request bodies are as the built-in worker checks them; an outside
    engine has its own rules. A field that is null counts as absent.
    Replies may hold more fields than are listed here.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers: [{url: .}]
# Where keys are off, none is needed.
security: [{bearer: []}, {apiKey: []}, {}]

# Each is a POST that goes to a worker. `reply` names the schema of its JSON, and `other` lists
# further content types.
x-relayed:
  /v1/chat/completions:
    {summary: Chat, tag: Text, reply: Completion, other: [text/event-stream]}
  /v1/completions:
    {summary: Continue a prompt, tag: Text, reply: Completion, other: [text/event-stream]}
  /v1/responses:
    {summary: OpenAI's Responses API, tag: Text, reply: Response, other: [text/event-stream]}
  /v1/messages:
    {summary: Anthropic's Messages API, tag: Text, reply: Message, other: [text/event-stream]}
  /v1/generate:
    {summary: Token ids in and out, tag: Tokens, reply: Generated, other: [text/event-stream]}
  /generate:
    {summary: The same as /v1/generate, tag: Tokens, reply: Generated, other: [text/event-stream]}
  /tokenize: {summary: Text or messages to token ids, tag: Tokens, reply: Tokens}
  /detokenize: {summary: Token ids to text, tag: Tokens, reply: Prompt}
  /v1/sessions: {summary: Start a stored conversation, tag: Text, reply: Session}
  /v1/embeddings: {summary: Embed texts, tag: Retrieval, reply: Embeddings}
  /v1/rerank: {summary: Order documents by relevance, tag: Retrieval, reply: Ranking}
  /v1/audio/speech: {summary: Read text aloud, tag: Audio, other: [audio/*, text/event-stream]}
  /v1/audio/transcriptions:
    {summary: Transcribe a recording, tag: Audio, reply: Transcript, other: [text/*]}
  /v1/audio/translations:
    {summary: Transcribe a recording into English, tag: Audio, reply: Transcript, other: [text/*]}

# Each is a GET that the router answers itself.
x-pages:
  /v1/models: {summary: The models that the caller may use, tag: Models, reply: Models}
  /v1/models/{model}: {summary: One model, tag: Models, reply: Model}
  /pools: {summary: Pools as this router sees them, tag: Router, reply: Pools}
  /workers: {summary: Workers as this router sees them, tag: Router, reply: Workers}
  /live: {summary: The process runs, tag: Router, reply: Health, keyless: true}
  /ready: {summary: It takes requests, tag: Router, reply: Health, keyless: true}
  /health: {summary: The same as /ready, tag: Router, reply: Health, keyless: true}
  /metrics: {summary: Prometheus metrics, tag: Router, other: [text/plain], keyless: true}
  /ui: {summary: A page for people, tag: Router, other: [text/html], keyless: true}
  /openapi.json: {summary: This document, tag: Router, other: [application/json], keyless: true}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: x-api-key}

  parameters:
    x-request-id: {description: "Comes back in the reply and in logs. By default a new UUID."}
    x-session-id: {description: "Keeps a conversation on one worker, or names a stored one."}
    x-route-model: {description: "The model, if the body names none."}
    x-route-capabilities: {description: "Further capabilities that the worker must have."}

  headers:
    x-request-id: {description: "The request's id."}
    x-inferpool-pool: {description: "The pool that answered."}
    x-inferpool-worker: {description: "The worker that answered."}
    x-inferpool-attempts: {description: "How many workers were tried."}

  # In short: a mapping is an object with all those fields, a list is an array, and `a|b` is either
  # type. A capitalised word names another schema.
  x-replies:
    Error:
      error: {message: string, type: string}
    Health: {status: string}
    Model: {id: string, object: string, created: integer, owned_by: string, capabilities: [string]}
    Models: {object: string, data: [Model]}
    Pools:
      pools:
        - name: string
          namespace: string|null
          models: [string]
          capabilities: [string]
          weight: integer
          state: string
          detail: string|null
          ready_workers: integer
          in_flight: integer
          queued: integer
          replies: integer
          first_byte_seconds: number
    Workers:
      queued: integer
      discovery_age_seconds: number
      workers:
        - name: string
          url: string
          namespace: string|null
          pool: string|null
          state: string
          problem: string|null
          in_flight: integer
          load: integer
          max_concurrency: integer|null
          models: [{id: string, capabilities: [string]}]
    Explanation:
      model: string|null
      stream: boolean
      capabilities: [string]
      candidates: [{pool: string, preferred: boolean, weight: integer, worker: string|null}]
      rejected: [{pool: string, reason: string}]
      error: object|null
    Completion:
      id: string
      object: string
      created: integer
      model: string
      choices: [{index: integer, finish_reason: string}]
      usage: {prompt_tokens: integer, completion_tokens: integer, total_tokens: integer}
    Response:
      id: string
      object: string
      status: string
      model: string
      output: [{type: string}]
      usage: {input_tokens: integer, output_tokens: integer}
    Message:
      id: string
      role: string
      model: string
      content: [{type: string}]
      stop_reason: string
      usage: {input_tokens: integer, output_tokens: integer}
    Generated:
      responses: [object]
      shutdown: boolean
    Tokens: {tokens: [integer], count: integer, max_model_len: integer}
    Prompt: {prompt: string}
    Session: {id: string, object: string}
    Embeddings:
      object: string
      model: string
      data: [{index: integer, embedding: array|string}]
      usage: {prompt_tokens: integer, total_tokens: integer}
    Ranking:
      id: string
      model: string
      results: [{index: integer, relevance_score: number}]
      usage: object
    Transcript: {text: string}
