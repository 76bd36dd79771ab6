"""Several models in order: a turn goes to the first that can take it."""

from collections.abc import Sequence

from handspan.types.errors import ContextOverflow, ModelError
from handspan.types.model import Model, Reply, Request

# In a run's memo: whether another model stands behind the one that is being asked.
HAS_SPARE = "has a spare"


class Fallback(Model):
    """Only the failed request moves on, with the results so far, so no tool runs again."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = tuple(candidate for model in models for candidate in model.candidates)
        self.name = self._models[0].name
        self.window = self._models[0].window
        self.free = all(model.free for model in self._models)

    @property
    def candidates(self) -> Sequence[Model]:
        return self._models

    async def respond(self, request: Request) -> Reply:
        # A run stays with the model that last answered it, so that an outage is waited out only once.
        first: int = request.memo.get(self, 0)
        errors: list[ModelError] = []
        for index in (*range(first, len(self._models)), *range(first)):
            model: Model = self._models[index]
            if errors:
                import logging

                logging.getLogger("handspan").warning("Trying %s: %s", model.name, errors[-1])
                if request.sink:
                    request.sink.reset()
            request.memo[HAS_SPARE] = len(errors) + 1 < len(self._models)
            try:
                reply = await model.respond(request)
            except ModelError as error:
                errors.append(error)
            else:
                request.memo[self] = index
                return reply
        kind = ContextOverflow if any(isinstance(error, ContextOverflow) for error in errors) else ModelError
        last = errors[-1]
        message = "Every model failed. " + " | ".join(map(str, errors))
        raise kind(message, status=last.status, retryable=last.retryable, wait=last.wait) from last
