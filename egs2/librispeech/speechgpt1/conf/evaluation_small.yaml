counts:
  {transcribe: 8, transcribe_new_instructions: 2, synthesize: 2, synthesize_new_instructions: 2,
   text2unit: 4, resynthesize: 8, recordings: 8}
