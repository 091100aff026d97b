backbone: huggyllama/llama-13b
template: paper
lm1: {length: 1024}
lm2: {length: 512}
lm3: {length: 1024}
