"""An application, run in a pod. It prints what happened as one line of JSON.

client.py call URL [BODY [BEARER]]
client.py load URL MODEL STREAMS WORDS [BEARER]    checked streams, until stdin closes
"""

import http.client
import json
import sys
import threading
import time
import urllib.error
import urllib.request

LONGEST_LOAD_SECONDS = 300


def call(url, body=None, bearer=None):
    headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
    request = urllib.request.Request(url, body.encode() if body else None, headers)
    try:
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
    reply = {"status": response.status, "worker": response.headers["x-inferpool-worker"]}
    if response.headers.get_content_type() == "application/json":
        return reply | {"json": json.loads(text)}
    if response.headers.get_content_type() != "text/event-stream":
        return reply | {"text": text}
    events = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data:")]
    choices = [c for e in events if e != "[DONE]" for c in json.loads(e).get("choices", ())]
    content = "".join(choice["delta"].get("content") or "" for choice in choices)
    return reply | {"text": content, "complete": events[-1:] == ["[DONE]"]}


def load(url, model, streams, words, bearer=None):
    body = json.dumps({"model": model, "messages": [], "stream": True, "max_tokens": int(words)})
    expected = "".join(f"w{index} " for index in range(int(words)))
    stop, deadline = threading.Event(), time.monotonic() + LONGEST_LOAD_SECONDS
    answered_by, failures = [], []

    def keep_asking():
        while not stop.is_set() and time.monotonic() < deadline and len(failures) < 20:
            try:
                reply = call(url, body, bearer)
            except (OSError, http.client.HTTPException) as error:
                reply = {"error": repr(error)}
            if reply.get("complete") and reply["text"] == expected:
                answered_by.append(reply["worker"])
            else:
                failures.append(reply)

    threads = [threading.Thread(target=keep_asking) for _ in range(int(streams))]
    for thread in threads:
        thread.start()
    print("started", flush=True)
    sys.stdin.read()
    stop.set()
    for thread in threads:
        thread.join()
    return {"answered_by": answered_by, "failures": failures}


print(json.dumps({"call": call, "load": load}[sys.argv[1]](*sys.argv[2:])))
