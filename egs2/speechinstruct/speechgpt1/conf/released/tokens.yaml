backbone: huggyllama/llama-7b
template: released
lm1: {length: 1024, run_on: true}
lm2: {length: 512, max_turns: 1, loss_on: turns}
lm3: {length: 1024, max_turns: 1, loss_on: turns}
