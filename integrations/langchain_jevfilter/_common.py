"""What the LangChain components share."""

from collections.abc import Mapping
from typing import Any

from langchain_core.decisions import BaseDecisionModel
from pydantic import BaseModel, model_validator

from langchain_jevfilter._backend import DecisionModelJudge


class AcceptsDecisionModel(BaseModel):
    """Lets `judge` be one of LangChain's decision models."""

    @model_validator(mode="before")
    @classmethod
    def _wrap_decision_model(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(fields.get("judge"), BaseDecisionModel):
            return fields | {"judge": DecisionModelJudge(fields["judge"])}
        return fields


def tenant_in(metadata: Mapping[str, Any] | None) -> str:
    """The tenant that a run's metadata names."""
    tenant = (metadata or {}).get("tenant")
    return "default" if tenant is None else str(tenant)
