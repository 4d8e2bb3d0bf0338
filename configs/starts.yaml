# Pretrained models that tinysearch takes up unasked. Add any encoder that it can cut.
#
# language  english or multilingual
# races     whether its subnets race against those of --model. The first that does also gives the model with no layers.
# teaches   with no --model: texts (one a row), pairs, or a task's name. Of those that suit a job, the last that
#           there is time for is taken, or else the first.
# auditions whether it replaces that choice for single texts with labels, where its frozen vectors are clearly
#           better on them, and for taggers, where it is larger and measures within the budget uncut.
- model: sentence-transformers/all-MiniLM-L6-v2
  language: english
  licence: Apache-2.0
  teaches: [texts, tagging]
- model: sentence-transformers/all-MiniLM-L12-v2
  language: english
  licence: Apache-2.0
- model: intfloat/e5-small-v2
  language: english
  licence: MIT
  races: false
  auditions: true
- model: google/bert_uncased_L-2_H-128_A-2
  language: english
  licence: Apache-2.0
- model: cross-encoder/ms-marco-MiniLM-L6-v2
  language: english
  licence: Apache-2.0
  races: false
  teaches: [pairs, ranking]
- model: cross-encoder/nli-MiniLM2-L6-H768
  language: english
  licence: Apache-2.0
  races: false
  teaches: [pairs]
- model: distilbert/distilbert-base-cased-distilled-squad
  language: english
  licence: Apache-2.0
  races: false
  teaches: [qa]
- model: sentence-transformers/all-mpnet-base-v2
  language: english
  licence: Apache-2.0
  races: false
  teaches: [texts]
- model: FacebookAI/roberta-base
  language: english
  licence: MIT
  races: false
  teaches: [pairs, tagging]
- model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  language: multilingual
  licence: Apache-2.0
  teaches: [texts, pairs, tagging]
- model: FacebookAI/xlm-roberta-base
  language: multilingual
  licence: MIT
  races: false
  teaches: [pairs, tagging]
