# For a model that will ship.
time: 45m
probes: 128
trials: 200
