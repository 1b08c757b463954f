"""The state as one step has it: typed when it is asked for, and with the step's own updates."""

from collections.abc import Collection
from typing import Any

from plait.graph.schema import StateSchema
from plait.protocol.errors import InvalidGraph, InvalidValue
from plait.protocol.patches import Patch, apply


class StepState:
    """`protected` fields cannot be updated, and if it is None, none can."""

    def __init__(
        self,
        schema: StateSchema[Any],
        plain: dict[str, Any],
        limit: int,
        protected: Collection[str] | None,
    ) -> None:
        self._schema, self._plain, self._limit, self._protected = schema, plain, limit, protected
        self.patch: Patch = []

    def load(self) -> Any:
        return self._schema.load(self._plain)

    def update(self, update: object) -> None:
        if self._protected is None:
            raise InvalidGraph(
                "A flow and its calls cannot use ctx.update. Return the value to the flow, and "
                "return the patch from there."
            )
        if not isinstance(update, dict):
            raise InvalidValue(f"ctx.update takes a dict of fields; got {update!r:.60}.")
        patch = self._schema.patch(update, self._plain, self._limit)
        if taken := [field for _, field, _ in patch if field in self._protected]:
            raise InvalidValue(
                f"The agent keeps the field {taken[0]!r} itself. Update a field of your own, "
                "which a subclass of Conversation declares."
            )
        self._plain, self.patch = apply(self._plain, [patch]), [*self.patch, *patch]
