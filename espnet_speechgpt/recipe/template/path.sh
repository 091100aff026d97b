# shellcheck shell=bash
export PATH=@BIN@:$PATH # the environment that has the package

export PYTHONUTF8=1 # file names and logs keep every letter, whatever the locale
# glibc otherwise gives freed tensors back to the kernel, and faults them in again at every step.
export MALLOC_TRIM_THRESHOLD_=${MALLOC_TRIM_THRESHOLD_:-1073741824}
export MALLOC_MMAP_THRESHOLD_=${MALLOC_MMAP_THRESHOLD_:-33554432}
