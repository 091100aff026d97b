voice: ljspeech
