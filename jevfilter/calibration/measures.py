"""The names of what `jevfilter eval` measures, and what each means. It imports nothing heavy."""

_SHARED = {
    "auroc": "The chance that a positive row outranks a negative one.",
    "average_precision": "Precision, averaged over every level of recall.",
    "f1": "Of the final action: kept, or flagged.",
    "precision": "The share of what was kept or flagged that is positive.",
    "recall": "The share of positive rows that were kept or flagged.",
    "false_positive_rate": "The share of negative rows that were kept or flagged.",
    "calibration_error": "The mean gap between confidence and truth, in ten bands.",
    "brier": "The mean squared error of the confidence.",
}
_COSTS = {
    "seconds_per_1000": "The judge's time for 1,000 rows, when they were first judged.",
    "cost_per_1000": "That time, at the price given.",
}
FILTER = {
    **_SHARED,
    "recall_per_query": "Recall, averaged over queries. A guarantee is about this.",
    "complete": "The share of queries that kept all their relevant passages.",
    "ndcg": "nDCG at 10, over the queries that have a relevant passage.",
    "tokens_saved": "The share of the passages' tokens that were dropped.",
    **_COSTS,
}
MODERATION = {
    **_SHARED,
    "block_precision": "The share of what was blocked that is a violation.",
    "block_recall": "The share of violations that were blocked.",
    "block_false_positive_rate": "The share of clean texts that were blocked.",
    "review_share": "The share of all texts that went to review.",
    **_COSTS,
}
