# Model-written instructions. `transcribe` and `synthesize` use the first of their pool.

asr:
  - Transcribe esta grabación.
  - Escribe lo que oyes.
  - ¿Qué se dice aquí?
  - Pon estas palabras por escrito.
  - Dame una transcripción.
  - Convierte este audio en texto.
  - ¿Qué dice la persona?
  - Anota esto palabra por palabra.
  - Necesito esto por escrito.
  - ¿Puedes escribir este mensaje?
  - Escucha y escribe.
  - Escribe esta frase, por favor.

tts:
  - Lee esto en voz alta.
  - Pronuncia este texto.
  - Di esto.
  - Convierte este texto en voz.
  - Léeme esto, por favor.
  - ¿Cómo suena esta frase?
  - Quiero escuchar esto.
  - Haz una grabación de esto.
  - Di las siguientes palabras.
  - ¿Puedes leer esto?
  - Recita este texto.
  - Di esta frase en voz alta.

asr_held_out:
  - ¿Qué palabras se oyen?
  - Toma este dictado.
  - Pasa a texto esta nota de voz.

tts_held_out:
  - Déjame oír esta frase.
  - Ponle voz a este texto.
  - Graba esta línea.
