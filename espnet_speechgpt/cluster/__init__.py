"""Job launchers that keep Kaldi's command-line contract."""
