# Model-written instructions. `transcribe` and `synthesize` use the first of their pool.

asr:
  - Transcreva esta gravação.
  - Escreva o que você ouve.
  - O que é dito aqui?
  - Ponha estas palavras por escrito.
  - Faça uma transcrição.
  - Converta este áudio em texto.
  - O que a pessoa diz?
  - Anote palavra por palavra.
  - Preciso disto por escrito.
  - Pode escrever esta mensagem?
  - Ouça e escreva.
  - Escreva esta frase, por favor.

tts:
  - Leia isto em voz alta.
  - Pronuncie este texto.
  - Diga isto.
  - Converta este texto em fala.
  - Leia para mim, por favor.
  - Como soa esta frase?
  - Quero ouvir isto.
  - Faça uma gravação disto.
  - Diga as seguintes palavras.
  - Pode ler isto?
  - Recite este texto.
  - Diga esta frase em voz alta.

asr_held_out:
  - Que palavras se ouvem?
  - Escreva este ditado.
  - Passe esta mensagem de voz para texto.

tts_held_out:
  - Deixe-me ouvir esta frase.
  - Dê voz a este texto.
  - Grave esta linha.
