varied_copies: 1  # for other voices and rooms
