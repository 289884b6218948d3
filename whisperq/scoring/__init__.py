"""From the lines of a run to error rates, times, intervals and verdicts. It loads no model and starts no process."""
