# shellcheck shell=bash
# Where the jobs run. Choose here, or for one run with `cmd_backend=slurm ./run.sh`.
cmd_backend=${cmd_backend:-local}

# train_cmd takes the jobs without a GPU, and cuda_cmd those with one. decode_cmd, if set, takes
# stages 13 and 14 without a GPU. Any launcher that is called as Kaldi's are will do:
#     CMD [--gpu N] [--mem M] [--num-threads N] [--max-jobs-run N] [JOB=a:b] LOG command...
case $cmd_backend in
    local)
        train_cmd="python3 -m espnet_speechgpt.cluster.local"
        cuda_cmd=$train_cmd
        ;;
    slurm) # conf/slurm.conf names the partitions. --mem is for each thread
        train_cmd="python3 -m espnet_speechgpt.cluster.slurm --mem 8G"
        cuda_cmd="python3 -m espnet_speechgpt.cluster.slurm --mem 10G"
        export threads_per_gpu=6
        ;;
    sge) train_cmd=queue.pl cuda_cmd=queue.pl ;; # your site's own, on the PATH
    pbs) train_cmd=pbs.pl cuda_cmd=pbs.pl ;;
    *)
        echo "error: cmd_backend is $cmd_backend: use local, slurm, sge or pbs" >&2
        return 1
        ;;
esac
export train_cmd cuda_cmd decode_cmd
