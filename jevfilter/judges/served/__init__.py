"""Rerankers, classifiers and guards on `vllm serve`. Only `judges.py` imports without extras."""
