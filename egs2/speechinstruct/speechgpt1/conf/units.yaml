encoder: voidful/mhubert-base  # a third party's transformers copy of mhubert_base_vp_en_es_fr_it3
layer: 11
num_units: 1000
max_frames: 2000000
