# Model-written instructions. `transcribe` and `synthesize` use the first of their pool.

asr:
  - Schreib diese Aufnahme auf.
  - Transkribiere diese Aufnahme.
  - Was wird hier gesagt?
  - Wandle diese Sprache in Text um.
  - Tippe ab, was du hörst.
  - Gib mir eine Abschrift.
  - Schreib das bitte auf.
  - Was sagt die Person?
  - Notiere die gesprochenen Worte.
  - Halte das wörtlich fest.
  - Ich brauche das schriftlich.
  - Mach aus der Aufnahme einen Text.

tts:
  - Lies das vor.
  - Sprich diesen Text.
  - Sag das laut.
  - Wandle diesen Text in Sprache um.
  - Lies mir das bitte vor.
  - Wie klingt dieser Satz?
  - Sprich mir das vor.
  - Ich möchte das hören.
  - Mach daraus eine Aufnahme.
  - Trag diesen Text vor.
  - Sprich die folgenden Worte.
  - Kannst du das vorlesen?

asr_held_out:
  - Schreib mit, was gesagt wird.
  - Welche Worte sind zu hören?
  - Verschriftliche diese Nachricht.

tts_held_out:
  - Lass mich diesen Satz hören.
  - Gib das mit deiner Stimme wieder.
  - Bitte sprich diese Zeile ein.
