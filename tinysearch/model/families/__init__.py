"""The model families that can become a supernet, by their config's `model_type`."""

from tinysearch.model.families import bert, distilbert, electra, modernbert, mpnet, roberta
from tinysearch.model.families.family import Family

FAMILIES: dict[str, Family] = {
    "bert": bert.FAMILY,
    "distilbert": distilbert.FAMILY,
    "roberta": roberta.FAMILY,
    "xlm-roberta": roberta.FAMILY,
    "electra": electra.FAMILY,
    "mpnet": mpnet.FAMILY,
    "modernbert": modernbert.FAMILY,
}
