normalize_text: true  # the transcripts are in capitals, which the backbone has seldom seen
reply_format: interleaved
speaking: {means: text2unit, word_limit: 35, beam: 5}
lm2:
  pair_passes: 4  # each with a new draw of task and wording
