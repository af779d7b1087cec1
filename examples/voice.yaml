# A chat model that hears and speaks. The voice needs the program espeak-ng, which the images have.
apiVersion: inferpool.dev/v1alpha1
kind: InferencePool
metadata:
  name: voice
spec:
  model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  speechToText: hf://openai/whisper-tiny
  textToSpeech: hf://rhasspy/piper-voices/en/en_US/ljspeech/medium
