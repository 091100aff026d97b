asr_probability: 0.5
reply_format: interleaved  # speech starts after the first clause; `whole` is the paper's
speaking:
  means: null  # text2unit; or `recordings`, or `tts` with piper_voices or commands
lm2:
  text_data: []  # text-only dialogue sets to mix in
lm3:
  replay: 0.5  # ASR and TTS samples for each chain sample
