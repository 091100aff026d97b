backbone: HuggingFaceTB/SmolLM2-360M-Instruct
frozen: true
