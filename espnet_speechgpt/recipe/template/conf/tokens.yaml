backbone: HuggingFaceTB/SmolLM2-360M-Instruct  # any LLaMA, Mistral or Qwen model
unit_embeddings: centroids
template: paper
lm1: {length: 2048}
lm2: {length: 1024}
lm3: {length: 2048}
