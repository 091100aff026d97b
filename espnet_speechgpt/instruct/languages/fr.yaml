# Model-written instructions. `transcribe` and `synthesize` use the first of their pool.

asr:
  - Transcris cet enregistrement.
  - Écris ce que tu entends.
  - Que dit-on ici ?
  - Mets ces paroles par écrit.
  - Donne-moi une transcription.
  - Convertis cet audio en texte.
  - Que dit la personne ?
  - Note cela mot pour mot.
  - J'ai besoin de cela par écrit.
  - Peux-tu taper ce message ?
  - Écoute et écris.
  - Écris cette phrase, s'il te plaît.

tts:
  - Lis ceci à voix haute.
  - Prononce ce texte.
  - Dis ceci.
  - Convertis ce texte en parole.
  - Lis-moi ceci, s'il te plaît.
  - Comment se prononce cette phrase ?
  - Je voudrais entendre ceci.
  - Fais-en un enregistrement.
  - Dis les mots suivants.
  - Peux-tu lire ceci ?
  - Récite ce texte.
  - Dis cette phrase tout haut.

asr_held_out:
  - Quels mots entends-tu ?
  - Prends ceci en dictée.
  - Fais un texte de ce message vocal.

tts_held_out:
  - Fais-moi écouter cette phrase.
  - Prête ta voix à ce texte.
  - Enregistre cette ligne.
