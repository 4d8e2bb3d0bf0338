# Small pretrained models whose subnets race against those of --model. Add any encoder that tinysearch can cut.
# `language` is english or multilingual. The first that suits the text also gives the model with no layers.
- model: sentence-transformers/all-MiniLM-L6-v2
  language: english
  licence: Apache-2.0
- model: sentence-transformers/all-MiniLM-L12-v2
  language: english
  licence: Apache-2.0
- model: google/bert_uncased_L-2_H-128_A-2
  language: english
  licence: Apache-2.0
- model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  language: multilingual
  licence: Apache-2.0
