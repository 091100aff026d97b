# The form of the released records. <eoa>, [ta] and [ua] are ordinary text there, and a prompt
# doesn't say which reply it wants.
markers: ["<sosp>", "<eosp>", "[Human]", "[SpeechGPT]", "<eoh>"]
system: You are SpeechGPT, an assistant that converses in speech or in text, as the user prefers.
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
    reply: "[ta] {answer}<eoa>."
