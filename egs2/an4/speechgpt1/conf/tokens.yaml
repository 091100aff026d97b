backbone: HuggingFaceTB/SmolLM2-135M-Instruct
layers: 2
new_feed_forward: 384
unit_embeddings: centroids
prune_vocabulary: true
template: compact
lm1: {length: 336}
lm2: {length: 336, max_turns: 1}
