"""How much text the stages work on at once, and how much they need to judge by."""

# A batch on a CPU. A GPU's batches hold GROWTH times as many tokens, and so may a batch or a check of long rows.
BATCH_TOKENS, GROWTH = 1024, 4
# No score or fit is trusted on fewer rows than this, and no statistic of a model's states on fewer tokens.
FEWEST_ROWS, FEWEST_TOKENS = 30, 3000

# Each pair is a sample of leading rows: as many as hold these tokens, and no fewer than these rows.
# A trial's is enough to rank models, a check's to choose between close ones, and validation's for a score or a head.
TRIAL_TOKENS, TRIAL_ROWS = 8000, 100
CHECK_TOKENS, CHECK_ROWS = 12_000, 200
VALIDATION_TOKENS, VALIDATION_ROWS = 30_000, 500

# A teacher that was not given time of its own for unlabelled text reads at most this many rows of it.
MOST_READ_ROWS = 15_000
# Tokenising this much text takes under a second, so it is done between two looks at the clock.
CHUNK_CHARACTERS = 1_000_000
# The TF-IDF baseline reads at most this much text, which keeps it to seconds.
BASELINE_CHARACTERS = 3_000_000
