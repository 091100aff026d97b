varied_copies: 1  # of each recording, with another pitch, room, noise and microphone
reply_speakers: []  # whose speech the model learns to say; empty is everyone's. One is clearest
