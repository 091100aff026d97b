"""What a dry run says of a result before it is made: its data, time, memory and disk."""
