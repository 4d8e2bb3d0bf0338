# AutoTinyBERT's published shapes (Yin et al. 2021), as layers-hidden-ffn-heads-qkv.
s1: 5-564-1054-8-512
s2: 4-396-624-6-384
s3: 4-432-384-4-256
s4: 3-320-608-4-256
kd-s1: 5-564-1024-12-528
kd-s2: 5-324-600-12-324
kd-s3: 5-280-512-12-276
kd-s4: 4-256-480-12-192

# AutoBERT-Zero's backbone, as the figure in Gao et al. 2022 draws it. `autobert-zero-256` has it at another width.
autobert-zero:
  - kernel: 65
  - formula: softmax(Q @ (-logsigmoid(-K)).T / s) @ (Q + K)
  - kernel: 9
  - formula: softmax(Q @ (-logsigmoid(logsigmoid(Q) + Q + K)).T / s) @ Q
  - kernel: 3
  - formula: softmax(Q @ (-logsigmoid(K)).T / s) @ Q
  - kernel: 7
  - formula: softmax(Q @ (-logsigmoid(K)).T / s) @ Q
  - kernel: 7
  - formula: softmax(Q @ (K / s + softsign(softsign(K) / s) + V).T / s) @ V
  - kernel: 3
  - formula: softmax(Q @ (K / s + V).T / s) @ V
