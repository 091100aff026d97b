backbone: HuggingFaceTB/SmolLM2-135M-Instruct
layers: 4
prune_vocabulary: true
template: compact
lm1: {length: 288}
lm2: {length: 288, max_turns: 1}
