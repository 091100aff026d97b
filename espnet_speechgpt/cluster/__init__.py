"""Launchers that keep Kaldi's command-line contract, and what runs in the slots that they give.

stage -> submit -> launcher -> job -> an entry point
                                   -> supervisor -> [srun] -> node -> [torchrun] -> a trainer
"""
