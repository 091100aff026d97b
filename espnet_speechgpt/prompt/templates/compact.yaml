# For CPUs, where every token costs: no system prompt, and one marker says which reply is wanted.
# Each step of a reply starts as it does in the simpler tasks, so that what they teach carries over.
markers: ["<sosp>", "<eosp>", "[Human]", "[SpeechGPT]", "<eoh>", "<eoa>", "[tq]", "[ta]", "[ua]",
          "[in speech]", "[in text]"]
tasks:
  continuation:
    prompt: ""
    reply: "<sosp>{speech}<eosp>"
  asr:
    prompt: "[Human] {instruction} <sosp>{speech}<eosp> [SpeechGPT]"
    reply: "[tq] {transcript}<eoa>"
  tts:
    prompt: "[Human] {instruction} <eoh> {text} [SpeechGPT]"
    reply: "[ua] {speech}<eoa>"
  speech_to_speech:
    prompt: "[Human] <sosp>{speech}<eosp> [in speech]"
    reply: "[tq] {transcript} [ta] {answer} [ua] {speech}<eoa>"
    next_clause: "[ta]"
  speech_to_text:
    prompt: "[Human] <sosp>{speech}<eosp> [in text]"
    reply: "[tq] {transcript} [ta] {answer}<eoa>"
  text_to_speech:
    prompt: "[Human] {text} [in speech]"
    reply: "[ta] {answer} [ua] {speech}<eoa>"
    next_clause: "[ta]"
  text_to_text:
    prompt: "[Human] {text} [in text]"
    reply: "[ta] {answer}<eoa>"
