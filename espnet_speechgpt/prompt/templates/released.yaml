# The form of the released model's training records, with the system prompt that it knows.
# <eoa>, [ta] and [ua] are ordinary text there, and a prompt doesn't say which reply it wants.
markers: ["<sosp>", "<eosp>", "[Human]", "[SpeechGPT]", "<eoh>", "<eos>"]
joined: true
stops: ["; [ta]", "; [ua]", "<eoa>", "<eos>", "</s>"]
system: |
  You are an AI assistant whose name is SpeechGPT.
  - SpeechGPT is a intrinsic cross-modal conversational language model that is developed by Fudan University.  SpeechGPT can understand and communicate fluently with human through speech or text chosen by the user.
  - It can perceive cross-modal inputs and generate cross-modal outputs.
tasks:
  continuation:
    prompt: ""
    reply: "<sosp>{speech}<eosp>"
  asr:
    prompt: "[Human]: {instruction} This is input: <sosp>{speech}<eosp><eoh> [SpeechGPT]:"
    reply: "{transcript}<eoa>"
  tts:
    prompt: "[Human]: {instruction} This is input: {text}<eoh> [SpeechGPT]:"
    reply: "<sosp>{speech}<eosp><eoa>"
  speech_to_speech:
    prompt: "[Human]: <sosp>{speech}<eosp><eoh>. [SpeechGPT]:"
    reply: "{transcript}; [ta] {answer}; [ua] <sosp>{speech}<eosp><eoa>."
  speech_to_text:
    prompt: "[Human]: <sosp>{speech}<eosp><eoh>. [SpeechGPT]:"
    reply: "{transcript}; [ta] {answer}<eoa>."
  text_to_speech:
    prompt: "[Human]: {text}<eoh>. [SpeechGPT]:"
    reply: "[ta] {answer}; [ua] <sosp>{speech}<eosp><eoa>."
  text_to_text:
    prompt: "[Human]: {text}<eoh>. [SpeechGPT]:"
    reply: "{answer}<eoa>."
