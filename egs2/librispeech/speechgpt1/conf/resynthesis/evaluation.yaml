counts:
  {transcribe: 0, transcribe_new_instructions: 0, synthesize: 0, synthesize_new_instructions: 0,
   unit_perplexity: 0}
