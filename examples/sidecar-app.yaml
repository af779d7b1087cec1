# The label gives this pod its own router on localhost:8080. The Job asks the pool of
# one-model.yaml a question, and prints the answer to its log. First give it a key:
#
#   kubectl create secret generic greeter --from-literal key=$(inferpool keys create greeter)
apiVersion: batch/v1
kind: Job
metadata:
  name: greeter
spec:
  template:
    metadata:
      labels:
        inferpool.dev/sidecar: "true"
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: python:3.12-slim
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - name: OPENAI_BASE_URL
              value: http://localhost:8080/v1
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: greeter, key: key}
          command: [python, -c]
          args:
            - |
              import json, os, urllib.request
              messages = [{"role": "user", "content": "Say hello."}]
              request = urllib.request.Request(
                  os.environ["OPENAI_BASE_URL"] + "/chat/completions",
                  json.dumps({"model": "smol", "messages": messages, "max_tokens": 16}).encode(),
                  {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
              )
              reply = json.load(urllib.request.urlopen(request))
              print(reply["choices"][0]["message"]["content"])
