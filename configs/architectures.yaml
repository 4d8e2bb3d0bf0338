# AutoTinyBERT's published shapes (Yin et al. 2021), as layers-hidden-ffn-heads-qkv.
s1: 5-564-1054-8-512
s2: 4-396-624-6-384
s3: 4-432-384-4-256
s4: 3-320-608-4-256
kd-s1: 5-564-1024-12-528
kd-s2: 5-324-600-12-324
kd-s3: 5-280-512-12-276
kd-s4: 4-256-480-12-192
