sampling: {temperature: 0.7, top_k: 50, top_p: 0.8, max_length: 2048}
