"""Requests from inside the cluster, made by scripts/client.py in a pod."""

import json
import subprocess
from contextlib import contextmanager

from tests.e2e.kube import APPS, run, until
from tests.e2e.release import ROUTER_URL, first_key

CHAT = "/v1/chat/completions"


def chat_body(model, prompt="Hello", **fields):
    messages = [{"role": "user", "content": prompt}]
    return {"model": model, "messages": messages, "stream": True, "max_tokens": 2, **fields}


class Client:
    def __init__(self, pod, url=ROUTER_URL):
        self.url, self.key = url, first_key()
        self._script = ["kubectl", "exec", "-i", "-n", APPS, pod, "-c", "app", "--"]
        self._script += ["python", "/scripts/client.py"]

    def call(self, path, body=None, bearer=None):
        """`path` may be a whole URL. Returns `status`, `worker`, and `json` or `text`."""
        url = self.url + path if path.startswith("/") else path
        arguments = [url, json.dumps(body) if body else "", self.key if bearer is None else bearer]
        return json.loads(run(*self._script, "call", *arguments, stdin=""))

    def chat(self, model, prompt="Hello", **fields):
        """The streamed text. A router may hear of a new pool a moment after the test does."""
        body = chat_body(model, prompt, **fields)
        reply = until(lambda: (reply := self.call(CHAT, body))["status"] != 404 and reply)
        assert reply.get("complete"), reply
        return reply["text"]

    def models(self):
        return {model["id"] for model in self.call("/v1/models")["json"]["data"]}

    @contextmanager
    def load(self, model, streams=4, words=40):
        """Streams from a stand-in throughout the block, and fails if one answer is not whole.

        Yields a set that, afterwards, holds the workers that answered.
        """
        command = [*self._script, "load", self.url + CHAT, model, str(streams), str(words)]
        command.append(self.key)
        workers = set()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"started\n"
            try:
                yield workers
            except BaseException:
                process.kill()
                raise
            result = json.loads(process.communicate(timeout=300)[0])
        assert result["failures"] == []
        assert result["answered_by"]
        workers.update(result["answered_by"])
