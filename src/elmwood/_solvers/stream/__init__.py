"""Learning from a stream: keeping a readout solved as rows come and go."""
