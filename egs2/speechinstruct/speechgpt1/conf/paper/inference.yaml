sampling: {temperature: 0.8, top_k: 60, top_p: 0.8, max_length: 2048}
