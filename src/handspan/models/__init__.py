"""Finds a model by its name. Nothing here needs a key or the network until the model is first used."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from handspan.models.fallback import Fallback
from handspan.models.providers import PROVIDERS, find_provider
from handspan.models.remote import RemoteModel
from handspan.types.errors import ConfigError
from handspan.types.model import Model

if TYPE_CHECKING:
    from pydantic import SecretStr

__all__ = ["ModelSpec", "get_model"]

ModelSpec = str | Model | Sequence[str | Model]


def get_model(
    spec: ModelSpec, *, base_url: str | None = None, api_key: "str | SecretStr | None" = None
) -> Model:
    """Make a model from "provider:name". A list of models is a fallback order."""
    if isinstance(spec, str):
        prefix, _, name = spec.partition(":")
        provider = PROVIDERS.get(prefix)
        if provider is None and prefix.strip().lower() == "local":
            from handspan.models.local import LocalModel

            if base_url or api_key:
                raise ConfigError("A local model runs in this process, and takes no base_url or api_key.")
            return LocalModel(name.strip() or None)
        provider = provider or find_provider(spec)
        if not (name := name.strip()):
            raise ConfigError(f"{spec!r} names a provider but no model. Write '{provider.name}:MODEL'.")
        key = api_key if api_key is None or isinstance(api_key, str) else api_key.get_secret_value()
        return RemoteModel(provider, name, base_url, key)
    if isinstance(spec, Model):
        if base_url or api_key:
            raise ConfigError(f"base_url and api_key go with a model's name, and {spec!r} is already built.")
        return spec
    if not isinstance(spec, list | tuple) or not spec:
        raise ConfigError(
            f"A model is a name such as 'anthropic:claude-haiku-4-5', a Model, or a list of those; "
            f"not {spec!r:.80}."
        )
    models = [get_model(each, base_url=base_url, api_key=api_key) for each in spec]
    if (base_url or api_key) and len({model.name.partition(":")[0] for model in models}) > 1:
        raise ConfigError(
            "One base_url or api_key cannot serve several providers. Call get_model for each, and list those."
        )
    return models[0] if len(models) == 1 else Fallback(models)
