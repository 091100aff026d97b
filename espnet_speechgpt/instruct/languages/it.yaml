# Model-written instructions. `transcribe` and `synthesize` use the first of their pool.

asr:
  - Trascrivi questa registrazione.
  - Scrivi quello che senti.
  - Che cosa si dice qui?
  - Metti queste parole per iscritto.
  - Dammi una trascrizione.
  - Converti questo audio in testo.
  - Che cosa dice la persona?
  - Annota parola per parola.
  - Mi serve per iscritto.
  - Puoi scrivere questo messaggio?
  - Ascolta e scrivi.
  - Scrivi questa frase, per favore.

tts:
  - Leggi questo ad alta voce.
  - Pronuncia questo testo.
  - Di' questo.
  - Converti questo testo in voce.
  - Leggimelo, per favore.
  - Come suona questa frase?
  - Vorrei ascoltarlo.
  - Fanne una registrazione.
  - Di' le parole seguenti.
  - Puoi leggerlo?
  - Recita questo testo.
  - Di' questa frase ad alta voce.

asr_held_out:
  - Quali parole senti?
  - Scrivi sotto dettatura.
  - Trasforma in testo questo vocale.

tts_held_out:
  - Fammi sentire questa frase.
  - Dai voce a questo testo.
  - Registra questa riga.
