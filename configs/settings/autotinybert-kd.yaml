# AutoTinyBERT's distillation at the paper's scale. Give --data, and a budget.
# The rate, the length and the strategy follow the authors' code. Chunks, draws and trials are
# reconstructions, and the batch and the steps are ours.
model: google-bert/bert-base-uncased
teacher: google/electra-base-discriminator
objective: kd
space: kd
max_length: 128
learning_rate: 1.0e-4
token_budget: 2048
chunks: 16
draws: 3
steps: 500000
strategy: evolution
trials: 100
