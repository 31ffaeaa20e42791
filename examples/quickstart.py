"""Retrieves passages for a question, and shows which ones jevfilter keeps.

python examples/quickstart.py ["your own question"]
"""

import sys
import textwrap

from handbook import search

from jevfilter import RelevanceFilter

question = " ".join(sys.argv[1:]) or "How do I get a refund for a bicycle that I return?"
passages = [text for _, text in search(question)]

result = RelevanceFilter().filter(question, passages)

print(question)
for passage, verdict in zip(passages, result.verdicts, strict=True):
    outcome = "kept" if verdict.action == "keep" else "pruned"
    confidence = "not judged" if verdict.confidence is None else f"{verdict.confidence:.3f}"
    print(f"  {outcome:6}  {confidence}  {textwrap.shorten(passage, 68, placeholder=' ...')}")
print(f"Kept {len(result.kept)} of {len(passages)} passages.")
