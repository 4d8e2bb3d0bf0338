# A first look, in about five minutes.
time: 5m
probes: 32
trials: 30
