varied_copies: 0  # 1 or more helps with other voices and rooms, and takes as many more passes
