# The paper's form: a system prompt, and prompts that spell out what to do.
markers: ["<sosp>", "<eosp>", "[Human]", "[SpeechGPT]", "<eoh>", "<eoa>", "[tq]", "[ta]", "[ua]"]
system: >-
  You are SpeechGPT, an assistant that hears and speaks as well as it reads and writes.
  Be helpful, honest and brief.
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
    prompt: >-
      [Human]: The instruction is speech: <sosp>{speech}<eosp> Reply in speech.
      Transcribe it, answer in text, then speak the answer.<eoh> [SpeechGPT]:
    reply: "[tq] {transcript}; [ta] {answer}; [ua] <sosp>{speech}<eosp><eoa>"
    next_clause: "<eosp>[ta]"
  speech_to_text:
    prompt: >-
      [Human]: The instruction is speech: <sosp>{speech}<eosp> Reply in text.
      Transcribe it, then answer in text.<eoh> [SpeechGPT]:
    reply: "[tq] {transcript}; [ta] {answer}<eoa>"
  text_to_speech:
    prompt: >-
      [Human]: The instruction is text: {text} Reply in speech.
      Answer in text, then speak the answer.<eoh> [SpeechGPT]:
    reply: "[ta] {answer}; [ua] <sosp>{speech}<eosp><eoa>"
    next_clause: "<eosp>[ta]"
  text_to_text:
    prompt: "[Human]: The instruction is text: {text} Reply in text.<eoh> [SpeechGPT]:"
    reply: "[ta] {answer}<eoa>"
