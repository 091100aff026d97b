# shellcheck shell=bash
# The launchers of array jobs and trainings, called as Kaldi's are:
#     CMD [--gpu N] [NAME=a:b] LOG command...
export train_cmd="python3 -m espnet_speechgpt.cluster.local" # jobs without a GPU
export cuda_cmd="python3 -m espnet_speechgpt.cluster.local"  # jobs with one
