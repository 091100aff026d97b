# Model-written instructions. `transcribe` and `synthesize` use the first of their pool.

asr:
  - Schrijf deze opname uit.
  - Schrijf op wat je hoort.
  - Wat wordt hier gezegd?
  - Zet deze woorden op papier.
  - Geef me een transcriptie.
  - Zet deze audio om in tekst.
  - Wat zegt de spreker?
  - Noteer dit woord voor woord.
  - Ik heb dit op schrift nodig.
  - Kun je dit bericht uittypen?
  - Luister en schrijf.
  - Schrijf deze zin op, alsjeblieft.

tts:
  - Lees dit voor.
  - Spreek deze tekst uit.
  - Zeg dit.
  - Zet deze tekst om in spraak.
  - Lees me dit voor, alsjeblieft.
  - Hoe klinkt deze zin?
  - Ik wil dit horen.
  - Maak hier een opname van.
  - Zeg de volgende woorden.
  - Kun je dit voorlezen?
  - Draag deze tekst voor.
  - Zeg deze zin hardop.

asr_held_out:
  - Welke woorden hoor je?
  - Neem dit dictee op.
  - Maak tekst van dit spraakbericht.

tts_held_out:
  - Laat me deze zin horen.
  - Geef deze tekst een stem.
  - Spreek deze regel in.
